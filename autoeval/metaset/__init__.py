"""Recipe x model x representations -> a table with one row for each sample set."""
