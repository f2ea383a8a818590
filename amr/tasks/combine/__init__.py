"""Combiners and aggregators."""
