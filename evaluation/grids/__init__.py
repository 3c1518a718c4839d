"""The sweeps of a grid, and the choice among swept values on `dev`."""
