"""Acoustic embeddings of speech segments."""
