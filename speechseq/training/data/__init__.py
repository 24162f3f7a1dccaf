"""Training corpora, augmentation and feature caches."""
