"""Experiments: compare, predict and the built-in workloads."""
