"""Worlds in which a prefix fixes only a belief about the state."""
