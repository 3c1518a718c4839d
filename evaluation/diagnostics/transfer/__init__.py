"""Diagnostics that fine-tune a model on new tasks."""
