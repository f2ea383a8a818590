"""Hadoop Streaming jobs as amr jobs: `job` builds one, and `from_args` reads a command line."""

from amr.streaming.arguments import Submission, from_args
from amr.streaming.jobs import job
from amr.streaming.parts import Parts

__all__ = ["Parts", "Submission", "from_args", "job"]
