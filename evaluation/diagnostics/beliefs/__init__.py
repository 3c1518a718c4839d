"""The diagnostic of worlds whose state is hidden."""
