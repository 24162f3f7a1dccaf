"""The tagger's input and output formats."""
