"""One module for each choice of `scripts/bench --suite`."""
