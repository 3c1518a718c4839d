"""The benchmarks of training networks from scratch."""
