"""Text: the source of lines, and what the other text formats share with it."""
