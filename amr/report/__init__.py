"""What a run measured, and its views."""
