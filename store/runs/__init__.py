"""The life of a run: planning, launching, claiming, recording and deleting it."""
