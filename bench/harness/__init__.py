"""Runs, checks and times backends, and reports the results."""
