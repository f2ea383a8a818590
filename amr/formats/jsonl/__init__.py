"""The JSON Lines source."""
