"""Benchmarks on the architecture of Qwen3.5, which mixes recurrent layers with attention."""
