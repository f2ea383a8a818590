"""What users write: jobs, options, networks, aggregators, sources and sinks."""
