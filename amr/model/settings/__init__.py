"""The settings of a run: its options, its network and its faults."""
