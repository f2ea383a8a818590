"""Values as columns."""
