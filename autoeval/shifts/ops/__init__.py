"""The ops, by kind. `base.py` has the types, and `../steps.py` the table of built-in ones."""
