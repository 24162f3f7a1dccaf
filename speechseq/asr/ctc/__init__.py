"""CTC beam search, forced alignment and keyword spotting."""
