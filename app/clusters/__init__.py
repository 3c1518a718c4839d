"""Runs a study as shards that share nothing but a folder, and merges their results."""
