"""Makes a job behave in a worker as it would in the caller's own process."""
