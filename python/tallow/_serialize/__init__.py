"""Writes and reads saved modules' signatures, and reads checkpoints."""
