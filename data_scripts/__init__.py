"""Builds the data folder of the experiments from the publishers' files."""
