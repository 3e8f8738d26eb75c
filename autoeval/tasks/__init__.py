"""Tasks, which hold everything that differs between classification and segmentation. See `task.py`."""
