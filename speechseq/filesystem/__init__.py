"""Paths, atomic writes, scanning and change detection."""
