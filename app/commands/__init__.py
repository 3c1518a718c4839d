"""Parts of the `worldlab` command. Each imports only what it needs, to start quickly."""
