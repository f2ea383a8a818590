"""Which reducer gets a key, and the segments that carry it there."""
