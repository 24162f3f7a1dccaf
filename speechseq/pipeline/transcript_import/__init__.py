"""Import of a user's transcripts into an index."""
