"""The ways to run a stage's tasks: in worker processes, on a virtual clock or inline."""
