"""The operations behind the HTTP routes."""
