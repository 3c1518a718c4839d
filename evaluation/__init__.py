"""The science: run specs, methods, diagnostics and statistics. No torch, database or web."""
