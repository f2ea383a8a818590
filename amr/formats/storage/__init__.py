"""Finds, opens and publishes files, on a disk or at a URL."""
