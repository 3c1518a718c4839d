"""Scripts that time other tools. They run in the peers' own environment, without Worldlab."""
