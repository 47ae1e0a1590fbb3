"""Checks of whole families of programs against eager PyTorch."""
