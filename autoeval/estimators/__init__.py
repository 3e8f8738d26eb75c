"""Estimators, which predict accuracy or Dice from a set's representations, and their intervals.

Start with `base.py` for the type, and `builtin.py` for the list. `ensemble.py` is the default.
"""
