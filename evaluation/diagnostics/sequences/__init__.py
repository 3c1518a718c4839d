"""Diagnostics that score a model's predictions of a world's tokens."""
