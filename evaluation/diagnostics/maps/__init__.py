"""Diagnostics that judge routes on a street map."""
