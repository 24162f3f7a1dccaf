"""Text normalization, tokenization and alignment."""
