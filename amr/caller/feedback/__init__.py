"""What goes back from the workers to the caller while a job runs."""
