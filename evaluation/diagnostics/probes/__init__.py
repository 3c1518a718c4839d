"""Linear probes of a model's activations."""
