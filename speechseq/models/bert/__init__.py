"""BERT, the tagger's text encoder."""
