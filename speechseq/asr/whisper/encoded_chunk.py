"""A chunk with the outputs of the encoder and of pass 1, as pass 2 needs them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from speechseq.asr.chunking import AudioChunk
from speechseq.asr.hybrid.first_pass import FirstPassResult
from speechseq.models.whisper.decoder_backend import CrossAttentionCache


@dataclass(frozen=True)
class EncodedChunk:
    """A chunk, its cross-attention keys and values, and its first-pass result."""

    chunk: AudioChunk
    cross_kv: CrossAttentionCache
    first_pass: FirstPassResult | None  # None if the checkpoint has no acoustic model

    @property
    def is_speech(self) -> NDArray[np.bool_]:
        """The acoustic model's language-independent speech mask; without that model, all True."""
        if self.first_pass:
            return self.first_pass.is_speech
        return np.ones(self.chunk.frame_count, bool)
