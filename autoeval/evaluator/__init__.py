"""`fit`, in `fit.py`, and the `Evaluator` that it returns, in `evaluator.py`."""
