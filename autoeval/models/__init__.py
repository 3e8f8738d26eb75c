"""The `Model` type, in `model.py`, and the adapters that turn what a user passes into one."""
