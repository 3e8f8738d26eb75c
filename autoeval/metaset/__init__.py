"""The meta-set: a table with each sample set's representations and true accuracy.

`summarise.py` turns a set into a row, `generate.py` fills the table, and `store.py` keeps it on disk.
"""
