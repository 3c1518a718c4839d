"""Newtonian point masses, after the PhiLLM study."""
