"""Analyzers, and the passes over the data that feed them."""
