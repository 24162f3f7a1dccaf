"""N-gram language models, lexicons and grapheme-to-phoneme conversion."""
