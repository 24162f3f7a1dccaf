"""Query-by-example search, text search, term discovery and the export of hits."""
