"""Training of the acoustic word embedding model that search uses."""
