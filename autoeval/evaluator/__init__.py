"""`fit`, `estimate`, and saving and loading an evaluator."""
