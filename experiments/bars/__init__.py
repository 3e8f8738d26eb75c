"""A study small enough to read whole: vertical against horizontal bars."""
