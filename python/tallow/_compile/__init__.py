"""Takes IR to machine code, through the compile cache."""
