"""Weights on a lever, some of whose properties are hidden (Wagner, Feder and Abend 2024)."""
