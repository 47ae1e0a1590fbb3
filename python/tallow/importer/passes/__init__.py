"""FX passes that take a captured graph to a functional one of lowered ops."""
