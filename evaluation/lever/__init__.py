"""How each sort of model gives the chance that a lever tips left."""
