"""Reads FX graphs without changing them: aliasing, mutation, layouts, symbolic sizes."""
