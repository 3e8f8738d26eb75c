"""`fit`, the `Evaluator` that it returns, and saving and loading one.

Start with `fitting.py`, which calls `reading.py`, `generating.py` and `learning.py` in turn. `evaluator.py`
has `estimate`.
"""
