"""Pretrained language models from transformers, with their adapters and edits."""
