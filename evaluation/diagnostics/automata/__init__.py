"""Diagnostics that compare the language that a model accepts with the true one."""
