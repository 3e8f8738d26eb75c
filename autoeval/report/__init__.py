"""Figures, and reports as HTML or PDF."""
