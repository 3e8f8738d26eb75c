"""Representations and estimators, in a file for each paper or family.

`builtin.py` lists them. `ensemble.py` is the default, and `estimator.py` has the type.
"""
