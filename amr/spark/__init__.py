"""Runs amr's jobs on Spark."""

from amr.spark.engine import SparkEngine

__all__ = ["SparkEngine"]
