"""Runs PyTorch's tracers, corrected where they differ from eager."""
