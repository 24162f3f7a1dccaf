"""ELAN and Praat files."""
