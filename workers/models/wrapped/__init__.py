"""A user's own torch module, which maps token ids to logits, behind the lab's model protocols."""
