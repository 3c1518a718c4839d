"""Othello, as a sequence of moves."""
