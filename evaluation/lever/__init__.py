"""The ways in which different models estimate the probability that a lever tips left."""
