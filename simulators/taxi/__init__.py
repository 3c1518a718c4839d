"""Taxi routes on a street map (Vafa et al. 2024)."""
