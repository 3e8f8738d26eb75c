"""The meta-set: a table with each sample set's representations and true accuracy.

Start with `table.py` for the type. `rows.py` computes a row, `generate.py` fills the table, and `store.py`
keeps it on disk so that a run can resume. `fused_rows.py`, `queued_rows.py` and `bank.py` are the ways to
compute many rows.
"""
