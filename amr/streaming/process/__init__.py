"""Runs a streaming job's command as a child process."""
