"""Benchmarks against other tools. `make bench NAME=…` runs one; see docs/performance.md."""
