"""Reads segmentation masks, and decides which label each stored value stands for.

A mask source is a set of named masks, such as all predicted or all annotated ones. A code is a stored value
or colour, as one integer. A legend maps codes to label numbers, where 0 is the background.
"""
