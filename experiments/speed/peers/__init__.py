"""The other sides of the benchmark. Each is imported only in the process that times it."""
