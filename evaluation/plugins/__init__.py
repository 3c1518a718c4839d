"""What the lab does for kinds that are defined outside it."""
