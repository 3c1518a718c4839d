"""Celery, the runner, and all torch code."""
