"""A worker process: it runs attempts, and sends and stores segments."""
