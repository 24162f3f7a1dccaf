"""Training of the slot and label tagger, from labeled sentences or templates."""
