"""Links and max-min sharing. Pure: time is an argument."""
