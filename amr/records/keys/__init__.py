"""Keys as bytes that sort and compare as the keys do."""
