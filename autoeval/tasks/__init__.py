"""Tasks, which hold everything that differs between classification and segmentation.

Start with `base.py` for the `Task` type. Each subfolder has one task, in its `task.py`.
"""
