"""The map side: from a split to sorted batches."""
