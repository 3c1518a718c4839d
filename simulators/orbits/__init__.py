"""Planets on Kepler orbits, in AU, years and solar masses (Vafa et al. 2025)."""
