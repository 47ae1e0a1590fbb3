"""Tallow's own decompositions, for ops where PyTorch has none or one that differs from eager."""
