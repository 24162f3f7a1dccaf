"""Query-by-example search."""
