"""Tiny neural simulators, whose law is to be read from their weights."""
