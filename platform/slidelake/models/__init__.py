"""Slide models, in plain NumPy and PyTorch. A registered model carries a copy of this package."""
