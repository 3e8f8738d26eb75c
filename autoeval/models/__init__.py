"""The `Model` type, adapters for users' models, and the library's own networks with their training.

Start with `model.py`. `inspection.py` and `adapters.py` turn what a user passes into a `Model`, and
`training.py` has `train`.
"""
