"""The built-in ops, by kind. To add one, declare it in the module that fits, with a decorator of `op.py`."""
