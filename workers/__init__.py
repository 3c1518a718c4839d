"""Executes runs: the Celery worker, the loading of models, and all code that uses torch."""
