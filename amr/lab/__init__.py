"""Experiments: compare, predict and the demo."""
