"""Small regression models that probes and oracles fit."""
