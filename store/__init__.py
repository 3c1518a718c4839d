"""Tables and queries, the life cycle of runs, stored files and settings."""
