"""The input of a run, in the driver: from whatever was given to a source and its splits."""
