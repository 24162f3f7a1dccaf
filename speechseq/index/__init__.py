"""Persistent storage of an index. Only this package accesses its files; see indexes/README.md."""
