"""Tools for testing jobs."""
