"""The output policy, and resumable output directories."""
