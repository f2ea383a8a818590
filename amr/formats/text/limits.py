"""How much is read at a time, and the largest record that is read at all."""

BLOCK_BYTES = 1 << 20
MOST_RECORD_BYTES = 64 << 20
MOST_NESTING = 100
