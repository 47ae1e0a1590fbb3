"""Calls Tallow's C libraries through ctypes."""
