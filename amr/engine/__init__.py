"""What every engine shares: stages, splits, output and the result."""
