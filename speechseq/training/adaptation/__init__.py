"""Adaptation of an index's search model to the indexed corpus."""
