"""The process that forks workers and clears up after them."""
