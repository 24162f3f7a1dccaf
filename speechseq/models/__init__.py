"""The networks, their inference wrappers and their weights."""
