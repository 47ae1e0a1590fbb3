"""Finds where compiled code departs from eager PyTorch."""
