"""Runs mrjob classes as amr jobs."""
