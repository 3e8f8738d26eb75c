"""Segmentation: one class for each pixel, measured by each label's Dice. Start with `task.py`."""
