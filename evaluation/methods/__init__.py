"""The kinds of method, which decide how a model is trained and how it is asked questions."""
