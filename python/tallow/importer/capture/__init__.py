"""Graph capture: exports one call of a model, with its side effects and what it assumed."""
