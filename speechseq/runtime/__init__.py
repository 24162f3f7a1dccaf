"""Devices, inference sessions, export, quantization and downloads. It names no model."""
