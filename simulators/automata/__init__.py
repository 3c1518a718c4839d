"""Finite automata: regular languages from any source, and the lattice."""
