"""Convert spoken examples to queries: embedding frames for DTW, and window vectors for FAISS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speechseq.audio.channels import select_distinct_channels
from speechseq.audio.decoding.reader import read_span
from speechseq.audio.segmentation import MARGIN_S, MIN_SKIP_S
from speechseq.audio.vad import compute_band_powers
from speechseq.core.arrays import FloatArray, IntArray, find_runs
from speechseq.core.timing import EMBEDDING_HOP, Span, to_hops, to_samples, to_seconds
from speechseq.embedding.model import SearchModel
from speechseq.embedding.windows import WINDOW_LENGTHS
from speechseq.errors import InputError
from speechseq.limits import MAX_QUERY_S, MAX_QUERY_SPEECH_S
from speechseq.search.acoustic.dtw import compute_subsequence_dtw

MIN_QUERY_FRAMES = 2
# See `SearchEncoder`. On held-out speakers, this value raised MAP from .69 to .75.
ENCODER_WINDOW_FRAMES = 200
CONTEXT_S = 3.2  # a span of a longer file is encoded in context, as the corpus was
# The autoencoder was trained up to this length. A longer query is split into windows.
MAX_SINGLE_WINDOW_FRAMES = 28
MARGIN_FRAMES = to_hops(MARGIN_S, EMBEDDING_HOP)
# Activity that is this short, and this far from other speech, is trimmed as a click.
MAX_CLICK_FRAMES = 3
CLICK_GAP_FRAMES = 12
MAX_MEDOID_CANDIDATES = 8


@dataclass(frozen=True)
class Query:
    """An embedded example. `vectors[i]` embeds `frames[window_starts[i] : window_ends[i]]`."""

    frames: FloatArray
    window_starts: IntArray
    window_ends: IntArray
    vectors: FloatArray


def read_queries(
    model: SearchModel,
    path: Path,
    span: Span | None = None,
    channel: int | None = None,
    on_decode_error: Callable[[InputError], None] = lambda _: None,
    verified_duration_s: float = 0,
) -> list[Query]:
    """Return one query for each selected channel of `path` that has speech.

    Without `channel`, all distinct channels of a whole file are selected, or the loudest channel
    of a `span`. The last two parameters are passed to `read_span`.
    """
    if span and (span_s := span.end - span.start) > MAX_QUERY_S:
        raise InputError(path, f"a query must be at most {MAX_QUERY_S:g} s long, got {span_s:g} s")
    if span:
        context = Span(max(0, span.start - CONTEXT_S), span.end + CONTEXT_S)
    else:
        context = Span(0, MAX_QUERY_S + 1)
    samples = read_span(path, context, on_decode_error, verified_duration_s)
    duration_s = to_seconds(samples.shape[1])
    if not span and duration_s > MAX_QUERY_S:
        raise InputError(path, f"is longer than {MAX_QUERY_S:g} s; select a span with --at")
    local_span = Span(span.start - context.start, span.end - context.start) if span else None
    start_s, end_s = local_span or (0, duration_s)
    query_samples = samples[:, to_samples(start_s) : to_samples(end_s)]
    if span and not query_samples.size:
        raise InputError(path, f"ends before {span.start:g} s")
    if channel is not None and not 0 <= channel < len(samples):
        raise InputError(path, f"has no channel {channel}; channels are numbered from 0")
    if query_samples.shape[1] < MIN_QUERY_FRAMES * EMBEDDING_HOP:
        return []
    if channel is not None:
        channels = [channel]
    else:
        distinct = select_distinct_channels(compute_band_powers(query_samples))
        channels = distinct[:1] if span else distinct
    queries = [query for n in channels if (query := build_query(model, samples[n], local_span))]
    for query in queries:
        if (speech_s := to_seconds(len(query.frames), EMBEDDING_HOP)) > MAX_QUERY_SPEECH_S:
            limit = f"a query must have at most {MAX_QUERY_SPEECH_S:g} s of speech"
            raise InputError(path, f"{limit}, got {speech_s:g} s")
    return queries


def build_query(model: SearchModel, samples: FloatArray, span: Span | None = None) -> Query | None:
    """Return the query for the speech in mono `samples`, or None if there is none.

    With `span`, in seconds from the first sample, the remaining samples are only context.
    """
    frames, speech_log_odds = model.compute_frames(samples, ENCODER_WINDOW_FRAMES)
    if span:
        rows = slice(to_hops(span.start, EMBEDDING_HOP), to_hops(span.end, EMBEDDING_HOP))
        frames, speech_log_odds = frames[rows], speech_log_odds[rows]
    speech_rows = _select_speech_frames(speech_log_odds)
    if len(speech_rows) and not span and len(frames) - np.ptp(speech_rows) > 4 * MARGIN_FRAMES:
        # Long silence changes the encoder's output for a word, so trim it and encode again.
        start, end = max(0, speech_rows[0] - MARGIN_FRAMES), speech_rows[-1] + 1 + MARGIN_FRAMES
        trimmed = samples[start * EMBEDDING_HOP : end * EMBEDDING_HOP]
        frames, speech_log_odds = model.compute_frames(trimmed, ENCODER_WINDOW_FRAMES)
        speech_rows = _select_speech_frames(speech_log_odds)
    if len(speech_rows) < MIN_QUERY_FRAMES or not np.ptp(samples):
        return None
    return build_query_from_frames(model, frames[speech_rows])


def build_query_from_frames(model: SearchModel, frames: FloatArray) -> Query:
    """Embed `frames`, (frames, dimensions), as one window, or as overlapping windows if long."""
    length = len(frames) if len(frames) <= MAX_SINGLE_WINDOW_FRAMES else int(WINDOW_LENGTHS[-1])
    window_count = 1 + -(-(len(frames) - length) // (length * 3 // 4 + 1))
    starts = np.linspace(0, len(frames) - length, window_count).round().astype(np.int64)
    ends = starts + length
    return Query(frames, starts, ends, model.embed_windows(frames, starts, ends))


def average_queries(examples: Sequence[Query], model: SearchModel) -> Query:
    """Return the average template of several examples of one word (Petitjean et al., 2011).

    Every example is aligned by DTW to the medoid, the example that matches the others best.
    Averaging reduces the variation between speakers and between microphones.
    """
    alignments = [
        [_align_frames(candidate.frames, example.frames) for example in examples]
        for candidate in examples[:MAX_MEDOID_CANDIDATES]
    ]
    totals = [sum(score for score, _ in row) for row in alignments]
    medoid_index = totals.index(max(totals))
    starts, ends = examples[medoid_index].window_starts, examples[medoid_index].window_ends
    frames, vectors = [], []
    for example, (_, path) in zip(examples, alignments[medoid_index], strict=True):
        frames.append(example.frames[path])
        vectors.append(model.embed_windows(example.frames, path[starts], path[ends - 1] + 1))
    return Query(_average_unit_vectors(frames), starts, ends, _average_unit_vectors(vectors))


def _select_speech_frames(speech_log_odds: FloatArray) -> IntArray:
    """Return the rows from the first to the last speech frame. Long pauses are cut, as indexed."""
    is_speech = speech_log_odds > 0
    runs = find_runs(is_speech, min_gap=CLICK_GAP_FRAMES)
    if not runs:
        return np.zeros(0, np.int64)
    runs = [run for run in runs if is_speech[slice(*run)].sum() > MAX_CLICK_FRAMES] or runs
    start, end = runs[0][0], runs[-1][1]
    segments = find_runs(is_speech[start:end], MARGIN_FRAMES, to_hops(MIN_SKIP_S, EMBEDDING_HOP))
    return start + np.concatenate([np.arange(*segment) for segment in segments])


def _align_frames(reference: FloatArray, frames: FloatArray) -> tuple[float, IntArray]:
    """Return the DTW score, and the row of `frames` for each row of `reference`."""
    (score,), (path,) = compute_subsequence_dtw((reference @ frames.T)[:, None])
    return float(score), path


def _average_unit_vectors(matrices: Sequence[FloatArray]) -> FloatArray:
    """Return the mean of `matrices`, with each row scaled to unit length."""
    total = np.sum(matrices, axis=0)
    return np.asarray(total / np.linalg.norm(total, axis=1, keepdims=True), np.float32)
