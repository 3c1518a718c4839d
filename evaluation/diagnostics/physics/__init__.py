"""Diagnostics of trajectories and orbits."""
