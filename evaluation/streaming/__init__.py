"""Training data that is never held in memory as a whole."""
