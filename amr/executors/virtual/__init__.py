"""The virtual clock: tasks run for real, and an event loop times them on a cluster."""
