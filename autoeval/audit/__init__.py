"""What needs labels: scores, comparisons, splits and the check of a recipe."""
