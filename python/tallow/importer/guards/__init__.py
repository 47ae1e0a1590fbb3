"""Turns what a trace assumed into guards, or into specializations for small sizes."""
