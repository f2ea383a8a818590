"""The caller's process: it runs the schedule and the network against the real clock."""
