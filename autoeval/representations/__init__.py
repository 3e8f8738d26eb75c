"""Representations: label-free summaries of a model's outputs on a set of images.

Start with `base.py` for the type, and `builtin.py` for the list. `streaming.py` computes them batch by batch.
"""
