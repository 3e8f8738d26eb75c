"""Metrics, such as accuracy and Dice, and the counts of right and wrong predictions that they come from."""
