"""Functions for labelled data: `score`, `score_masks`, `compare`, `split` and `check_recipe`.

Each has its own file. Start with `score.py`.
"""
