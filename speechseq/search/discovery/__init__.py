"""Unsupervised discovery of recurring terms in untranscribed speech."""
