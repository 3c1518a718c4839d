"""Marks work that is done in someone else's process, such as a notebook's. Imports no torch."""

from contextvars import ContextVar

IS_GUEST = ContextVar("is_guest", default=False)
"""While it is true, nothing may change a setting of the process that cannot be put back."""
