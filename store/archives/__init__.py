"""Backups of a whole lab, and bundles of one study."""
