"""Alignment of a user's transcript to recognized words."""
