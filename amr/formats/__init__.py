"""The built-in sources and sinks."""
