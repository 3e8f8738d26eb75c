"""Scores that need labels."""
