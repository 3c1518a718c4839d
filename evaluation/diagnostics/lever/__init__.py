"""Diagnostics of levers."""
