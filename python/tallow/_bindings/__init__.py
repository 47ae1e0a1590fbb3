"""Calls the compiler through ctypes, and adapts the runtime's binding to PyTorch."""
