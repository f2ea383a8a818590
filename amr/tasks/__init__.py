"""Map, combine, partition, sort and reduce: synchronous code that every engine runs."""
