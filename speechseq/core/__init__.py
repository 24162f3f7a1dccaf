"""The data types and time units that all packages share."""
