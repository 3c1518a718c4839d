"""Keeps slow work out of the web process, and away from its database connections."""
