"""Diagnostic kinds: what is measured."""
