"""Forward passes and decoding, with their fast paths."""
