"""Diagnostics that put a world's questions to a model."""
