"""Text search over transcripts, CTC posteriors and audio."""
