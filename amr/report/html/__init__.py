"""A report as a page with charts."""
