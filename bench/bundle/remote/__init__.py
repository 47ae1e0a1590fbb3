"""What runs on the GPU's machine. It needs only PyTorch 2.11, NumPy and Tallow's bindings."""
