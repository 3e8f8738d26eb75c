"""Image arrays, labels and files: reading, checking and conversion."""
