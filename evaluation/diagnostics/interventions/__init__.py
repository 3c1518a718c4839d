"""Causal tests: edits of the activations of a model, scored by its later predictions."""
