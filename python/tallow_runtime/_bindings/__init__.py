"""Calls the runtime library through ctypes. `tallow` builds on this binding too."""
