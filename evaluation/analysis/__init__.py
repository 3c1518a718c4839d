"""Pools, ranks and compares the results of finished runs."""
