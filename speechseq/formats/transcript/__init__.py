"""Readers and writers of transcripts."""
