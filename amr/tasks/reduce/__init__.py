"""The reduce side: from segments to output."""
