"""Reads FX graphs: aliasing, mutation, layouts, symbolic sizes and source lines."""
