"""Inference with the search model: samples to embedding frames, window vectors and PQ codes."""

from functools import cached_property, partial
from itertools import pairwise

import numpy as np
lazy from torch import nn

from speechseq.audio.buffers import SpeechSegment
from speechseq.core.arrays import ByteArray, FloatArray, IntArray
from speechseq.core.timing import EMBEDDING_HOP
from speechseq.embedding.frame_codec import FrameCodec
from speechseq.embedding.ivfpq import Quantizer
from speechseq.embedding.records import EmbeddedSegment
from speechseq.embedding.windows import compute_window_ids, get_window_bounds
from speechseq.models.checkpoint import Weights
from speechseq.models.config import FRAME_SIZE, VECTOR_SIZE, RecurrentConfig
from speechseq.models.loading import create_trained_session
from speechseq.models.pretrained import SEARCH_ENCODER
from speechseq.models.whisper.encoder import SearchEncoder
from speechseq.models.whisper.features import compute_log_mel
from speechseq.runtime.base import InputSpec, OutputSpec, Session, Signature
from speechseq.runtime.device import Device
lazy from speechseq.models.autoencoder import Projection, SequenceEncoder

# The cost of attention is quadratic in the encoder's input length, and a word needs little context.
MAX_WINDOW_FRAMES = 280
CONTEXT_FRAMES = 4
# OpenVINO recompiles a GRU for each input shape, so batches are padded to a multiple of this.
BATCH_MULTIPLE = 16
MIN_CORPUS_FRAMES = 72  # see `SearchEncoder`; more padding would slow the indexing of short files


def compute_encoder_features(
    encoder: SearchEncoder, samples: FloatArray, min_frames: int = 0
) -> FloatArray:
    """Return the encoder's features (frames, features) for audio of any length.

    The audio is encoded in equal chunks, each with CONTEXT_FRAMES of overlap on both sides.
    `min_frames` is passed to `encoder`.
    """
    frame_count = -(-len(samples) // EMBEDDING_HOP)
    chunk_count = -(-frame_count // MAX_WINDOW_FRAMES)
    features = []
    for start, end in pairwise(np.linspace(0, frame_count, chunk_count + 1).astype(int)):
        left_context = min(start, CONTEXT_FRAMES)
        start_sample = (start - left_context) * EMBEDDING_HOP
        chunk = samples[start_sample : (end + CONTEXT_FRAMES) * EMBEDDING_HOP]
        encoded = encoder(compute_log_mel(chunk), min_frames)
        features.append(encoded[left_context : left_context + end - start])
    return np.concatenate(features)


class SearchModel:
    """The frozen encoder, the projection and the GRU. Each network is loaded on first use."""

    def __init__(self, weights: Weights, threads: int) -> None:
        self.weights = weights
        self.threads = threads
        self.codec = FrameCodec(weights["frame_statistics"])
        self.quantizer = Quantizer(weights["centroids"], weights["codebook"])

    def load_networks(self) -> SearchModel:
        """Load all networks now. Call it before several threads share the model."""
        _ = self._encoder, self._projection, self._gru
        return self

    @cached_property
    def _encoder(self) -> SearchEncoder:
        return SearchEncoder(SEARCH_ENCODER, self.threads)

    @cached_property
    def _projection(self) -> Session:
        signature = Signature(
            [InputSpec("features", (-1, SEARCH_ENCODER.feature_count))],
            [OutputSpec("frames"), OutputSpec("speech_log_odds")],
        )
        return create_trained_session(
            self.weights, "projection", _build_projection, signature, Device(self.threads)
        )

    @cached_property
    def _gru(self) -> Session:
        signature = Signature([InputSpec("frames", (-1, -1, FRAME_SIZE))], [OutputSpec("vectors")])
        config = RecurrentConfig.from_metadata(self.weights.metadata)
        build_module = partial(_build_sequence_encoder, config)
        return create_trained_session(
            self.weights, "encoder", build_module, signature, Device(self.threads)
        )

    def compute_frames(
        self, samples: FloatArray, min_frames: int = MIN_CORPUS_FRAMES
    ) -> tuple[FloatArray, FloatArray]:
        """Return L2-normalized embedding frames (frames, 96), and each one's log odds of speech."""
        features = compute_encoder_features(self._encoder, samples, min_frames)
        outputs = self._projection.run(features=features)
        return outputs["frames"], outputs["speech_log_odds"]

    def embed_windows(self, frames: FloatArray, starts: IntArray, ends: IntArray) -> FloatArray:
        """Return a unit vector for each `frames[starts[i]:ends[i]]`, as (windows, VECTOR_SIZE)."""
        vectors = np.empty((len(starts), VECTOR_SIZE), np.float32)
        lengths = np.minimum(ends, len(frames)) - starts
        for length in set(lengths.tolist()):
            (rows,) = np.nonzero(lengths == length)
            batch_size = -(-len(rows) // BATCH_MULTIPLE) * BATCH_MULTIPLE
            batch = frames[np.resize(starts[rows], batch_size)[:, None] + np.arange(length)]
            vectors[rows] = self._gru.run(frames=batch)["vectors"][: len(rows)]
        return vectors

    def embed_segment(self, segment: SpeechSegment) -> EmbeddedSegment:
        frames, _ = self.compute_frames(segment.samples)
        packed = self.codec.pack_frames(frames)
        return self.embed_packed_frames(segment.channel, segment.start, packed)

    def embed_packed_frames(self, channel: int, start: int, packed: ByteArray) -> EmbeddedSegment:
        """Compute the vectors and codes of a segment that begins at sample `start`.

        They derive from the quantized frames, so an index can rebuild them without the audio.
        """
        bounds = get_window_bounds(compute_window_ids(len(packed)))
        vectors = self.embed_windows(self.codec.unpack_frames(packed), *bounds)
        codes = self.quantizer.encode_vectors(vectors)
        return EmbeddedSegment(channel, start, packed, codes, vectors.astype(np.float16))


def _build_projection() -> nn.Module:
    return Projection()


def _build_sequence_encoder(config: RecurrentConfig) -> nn.Module:
    return SequenceEncoder(config)
