"""Diagnostics for the lever world, after LeverWorlds (Wagner, Feder and Abend, 2024)."""
