"""Export of search hits as tables, annotations, clips and HTML."""
