"""Scalar quantization of embedding frames to 4 bits per dimension, as an index stores them."""

import numpy as np

from speechseq.core.arrays import ByteArray, FloatArray

# The optimal step of a uniform 16-level quantizer for a normal variable (Max, 1960).
STEP_DEVIATIONS = 0.335


class FrameCodec:
    """A uniform quantizer with a scale and an offset for each dimension."""

    def __init__(self, statistics: FloatArray) -> None:
        """`statistics` is (2, 96): the mean and the standard deviation of each dimension."""
        self._scale = statistics[1] * np.float32(STEP_DEVIATIONS)
        self._offset = statistics[0] - np.float32(7.5) * self._scale

    def pack_frames(self, frames: FloatArray) -> ByteArray:
        """Quantize (..., 96) to (..., 48).

        Byte `i` holds dimension `i` in its low nibble, and dimension `48 + i` in its high nibble.
        """
        quantized = ((frames - self._offset) / self._scale).round().clip(0, 15).astype(np.uint8)
        low, high = np.split(quantized, 2, axis=-1)
        return np.asarray(low | high << 4, np.uint8)

    def unpack_frames(self, packed: ByteArray) -> FloatArray:
        """Dequantize (..., 48) to L2-normalized frames (..., 96)."""
        frames: FloatArray = np.concatenate([packed & 15, packed >> 4], axis=-1).astype(np.float32)
        frames *= self._scale
        frames += self._offset
        frames /= np.sqrt(np.einsum("...i,...i->...", frames, frames))[..., None]
        return frames
