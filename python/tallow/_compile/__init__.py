"""Takes IR to a loaded module, through the compile cache, and keeps what a later save needs."""
