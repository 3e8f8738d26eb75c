"""Classification: one class for each image, measured by accuracy. Start with `task.py`."""
