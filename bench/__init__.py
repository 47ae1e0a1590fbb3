"""Benchmarks, and checks of full-size models."""
