"""Masks: reading them, and scoring them against annotations."""
