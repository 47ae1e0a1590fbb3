"""Prints a functional FX graph of lowered ops as the torch dialect."""
