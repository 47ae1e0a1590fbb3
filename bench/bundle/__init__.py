"""An archive that checks and times the GPU targets on a machine that has only PyTorch."""
