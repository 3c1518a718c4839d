"""The launch page, its form and its preview."""
