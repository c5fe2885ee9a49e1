"""Splits, and the statistics of predictions, in plain NumPy."""
