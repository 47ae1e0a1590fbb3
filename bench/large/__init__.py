"""The checks of `scripts/bench-large`."""
