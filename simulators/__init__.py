"""Worlds whose truth is known. Pure and seeded; they know nothing of models."""
