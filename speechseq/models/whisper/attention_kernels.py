"""Numba kernels for the decoder's attention, in which each row has its own keys and values.

A decoding step reads all of a chunk's keys and values, so it is bound by memory bandwidth. They are
stored in 8 bits, and all hypotheses of a chunk read a head while it is in the CPU cache.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.jit import compile_kernel
from speechseq.models.config import HEAD_SIZE

VECTOR = np.dtype([("quantized", np.int8, (HEAD_SIZE,)), ("scale", np.float32)])
type Vectors = Any  # an array of `VECTOR`, shaped (layers, keys or values, heads, tokens)
ATTENTION_SCALE = np.float32(HEAD_SIZE**-0.5)
MIN_SCORE = np.float32(-32)  # relative to the maximum; its exponential is negligible
FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "nnan"}


@compile_kernel(fastmath=FASTMATH_FLAGS)
def quantize_vectors(projected: FloatArray, vectors: Vectors, start: int) -> None:
    """Quantize (tokens, all heads * HEAD_SIZE) into `vectors[:, start:]`, (all heads, tokens)."""
    for head in range(len(vectors)):
        for token in range(min(len(projected), vectors.shape[1] - start)):
            values = projected[token, head * HEAD_SIZE : (head + 1) * HEAD_SIZE]
            bits = values.view(np.int32)  # an integer maximum is vectorized; a float one is not
            peak = np.int32(1 << 23)
            for d in range(HEAD_SIZE):
                peak = max(peak, np.int32(bits[d] & 0x7FFFFFFF))
            vector = vectors[head, start + token]
            vector.scale = np.int32(peak).view(np.float32) / np.float32(127)
            inverse_scale = np.float32(1) / max(vector.scale, np.float32(1e-30))
            quantized = vector.quantized
            for d in range(HEAD_SIZE):
                quantized[d] = np.int8(np.int32(np.rint(values[d] * inverse_scale)))


# These three are inlined: as calls, they rounded differently when loaded from numba's cache.
@njit(inline="always")
def _compute_scores(query: FloatArray, keys: Vectors, bias: FloatArray, scores: FloatArray) -> None:
    for token in range(len(keys)):
        quantized, product = keys[token].quantized, np.float32(0)
        for d in range(HEAD_SIZE):
            product += query[d] * np.float32(quantized[d])
        scores[token] = product * ATTENTION_SCALE * keys[token].scale + bias[token]


@njit(inline="always")
def _accumulate_values(weights: FloatArray, values: Vectors, total: FloatArray) -> None:
    """Add the weighted sum of `values` to `total`, unrolled by four, as passes are serial."""
    for token in range(len(values) // 4 * 4, len(values)):
        total += weights[token] * values[token].scale * values[token].quantized
    for token in range(0, len(values) - 3, 4):
        v0, v1, v2, v3 = values[token], values[token + 1], values[token + 2], values[token + 3]
        w0, w1 = weights[token] * v0.scale, weights[token + 1] * v1.scale
        w2, w3 = weights[token + 2] * v2.scale, weights[token + 3] * v3.scale
        for d in range(HEAD_SIZE):
            total[d] += (
                w0 * np.float32(v0.quantized[d])
                + w1 * np.float32(v1.quantized[d])
                + w2 * np.float32(v2.quantized[d])
                + w3 * np.float32(v3.quantized[d])
            )


@njit(inline="always")
def _apply_softmax(scores: FloatArray) -> None:
    """Apply softmax in place, avoiding a float maximum and `np.exp`, which are not vectorized.

    exp(x) = exp(x / 64) ** 64, with five terms of the Taylor series.
    """
    max_score, normalizer = np.int32(-(2**30)), np.float32(0)
    for token in range(len(scores)):
        max_score = max(max_score, np.int32(scores[token]))
    for token in range(len(scores)):
        x = max(scores[token] - np.float32(max_score), MIN_SCORE) * np.float32(1 / 64)
        y = np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24))
        y = np.float32(1) + x * (np.float32(1) + x * y)
        for _ in range(6):
            y *= y
        scores[token] = y
        normalizer += y
    for token in range(len(scores)):
        scores[token] /= normalizer


@compile_kernel(fastmath=FASTMATH_FLAGS)
def compute_cross_attention(
    queries: FloatArray,
    chunk_indices: IntArray,
    cross_kv: tuple[Vectors, ...],
    layer: int,
    log_weights: FloatArray,
    is_alignment_head: NDArray[np.bool_],
    attention_weights: FloatArray,
) -> FloatArray:
    """Attend from row r of `queries` (rows, width) to `cross_kv[chunk_indices[r]]`.

    The weights of the alignment heads are added to `attention_weights`, (rows, tokens).
    """
    attended = np.zeros_like(queries)
    scores = np.empty(log_weights.shape[1], np.float32)
    for head in range(len(is_alignment_head)):
        head_slice = slice(head * HEAD_SIZE, (head + 1) * HEAD_SIZE)
        for row in range(len(queries)):
            keys_values = cross_kv[chunk_indices[row]]
            weights = scores[: keys_values.shape[3]]
            _compute_scores(
                queries[row, head_slice],
                keys_values[layer, 0, head],
                log_weights[chunk_indices[row]],
                weights,
            )
            _apply_softmax(weights)
            if is_alignment_head[head]:
                for token in range(len(weights)):
                    attention_weights[row, token] += weights[token]
            _accumulate_values(weights, keys_values[layer, 1, head], attended[row, head_slice])
    return attended


@compile_kernel(fastmath=FASTMATH_FLAGS)
def compute_self_attention(
    qkv: FloatArray, cache: FloatArray, cache_slots: IntArray, lengths: IntArray
) -> FloatArray:
    """Compute self-attention. `qkv` is (rows, 3 * width) and `cache` is (slots, 2 * width).

    Row r writes its key and value to the last of `cache_slots[r, :lengths[r]]`, and attends to
    all of them. Hypotheses thus share their common prefix, and branch without copying.
    """
    width = cache.shape[1] // 2
    for row in range(len(qkv)):
        for d in range(2 * width):
            cache[cache_slots[row, lengths[row] - 1], d] = qkv[row, width + d]
    attended = np.zeros((len(qkv), width), np.float32)
    scores = np.empty(cache_slots.shape[1], np.float32)
    for head_start in range(0, width, HEAD_SIZE):
        for row in range(len(qkv)):
            query, total = qkv[row, head_start:], attended[row, head_start:]
            max_score, normalizer = np.float32(-1e30), np.float32(0)
            for position in range(lengths[row]):
                key, product = cache[cache_slots[row, position], head_start:], np.float32(0)
                for d in range(HEAD_SIZE):
                    product += query[d] * key[d]
                scores[position] = product * ATTENTION_SCALE
                max_score = max(max_score, scores[position])
            for position in range(lengths[row]):
                value = cache[cache_slots[row, position], width + head_start :]
                weight = np.exp(scores[position] - max_score)
                normalizer += weight
                for d in range(HEAD_SIZE):
                    total[d] += weight * value[d]
            for d in range(HEAD_SIZE):
                total[d] /= normalizer
    return attended
