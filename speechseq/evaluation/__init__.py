"""Search and transcription metrics on labeled recordings."""
