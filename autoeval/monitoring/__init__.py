"""Estimates a folder for each day, keeps the results in a history, and raises alerts."""
