"""The CSV source."""
