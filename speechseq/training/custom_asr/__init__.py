"""Training of a custom recognizer for a new language."""
