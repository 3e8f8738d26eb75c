"""Reads segmentation masks, and decides which label each stored value stands for."""
