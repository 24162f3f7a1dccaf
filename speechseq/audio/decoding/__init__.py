"""Decoding of media files by FFmpeg, in worker processes."""
