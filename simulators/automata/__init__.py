"""Worlds that are finite automata: regular languages and the lattice."""
