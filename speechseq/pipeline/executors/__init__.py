"""Execution of stages on this machine or on a cluster."""
