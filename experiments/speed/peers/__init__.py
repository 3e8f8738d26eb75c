"""The libraries that we compare with. Each is imported only in the process that times it."""
