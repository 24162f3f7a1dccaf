"""Audio decoding to 16 kHz samples, spectral features and speech segmentation."""
