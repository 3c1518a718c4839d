"""The built-in diagnostics, which are the tests that a run applies to its model."""
