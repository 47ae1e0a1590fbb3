"""Calls a module's functions with NumPy arrays, as its manifest describes them."""
