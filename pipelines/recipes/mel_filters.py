"""Write `speechseq/audio/mel_filters.safetensors` with librosa.

Usage: python pipelines/recipes/mel_filters.py
"""

from safetensors.numpy import save

from speechseq.audio.mel_filters import STORED_FILTERS_PATH, compute_mel_filters, format_tensor_name

# (mel_count, fft_size) of the VAD, of Whisper, of Whisper large-v3, and of Parakeet.
SIZES = [(16, 320), (80, 400), (128, 400), (128, 512)]

if __name__ == "__main__":
    filters = {format_tensor_name(*size): compute_mel_filters(*size) for size in SIZES}
    STORED_FILTERS_PATH.write_bytes(save(filters))
