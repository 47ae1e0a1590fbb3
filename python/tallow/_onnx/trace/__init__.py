"""Records torch ops as an FX graph, and folds those on constants and on sizes as it goes."""
