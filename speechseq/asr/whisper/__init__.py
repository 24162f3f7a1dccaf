"""Joint CTC/attention decoding with Whisper."""
