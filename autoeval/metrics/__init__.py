"""Metrics, such as accuracy and Dice, and the counts of right and wrong predictions that they come from.

Start with `base.py` for the `Metric` type, and `builtin.py` for the metrics.
"""
