"""Simulated worlds with known ground truth. They are seeded and know nothing of models."""
