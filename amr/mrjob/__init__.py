"""Runs mrjob classes as amr jobs: `job` builds one."""

from amr.mrjob.jobs import job

__all__ = ["job"]
