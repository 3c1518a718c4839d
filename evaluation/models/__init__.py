"""Model kinds: what is examined."""
