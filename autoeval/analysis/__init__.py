"""The tools beside `fit`: measuring with labels, comparing methods, ranking models and splitting data."""
