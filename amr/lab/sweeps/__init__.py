"""`compare`: one job under many settings."""
