"""Optional CPU kernels in C, which are compiled on first use, and their Python wrappers."""
