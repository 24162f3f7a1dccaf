"""Training of the English acoustic model."""
