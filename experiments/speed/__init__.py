"""The speed benchmark. Its modules import only what they time, so that a side's memory is its own."""
