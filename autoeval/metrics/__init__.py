"""Counts of right and wrong predictions, and the scores that are made of them."""
