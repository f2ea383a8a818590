"""The engine that stays in the caller's process."""
