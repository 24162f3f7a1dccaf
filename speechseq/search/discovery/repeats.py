"""Find pairs of similar spans: nearest neighbors give seeds, and local alignment extends them.

The approach is that of Park and Glass (2008), with a vector index instead of exhaustive search.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.core.suppression import list_cells, suppress_overlaps
from speechseq.embedding.model import SearchModel
from speechseq.parallel import ordered_map
from speechseq.search.discovery.local_alignment import BAND_FRAMES, RADIUS_FRAMES, align_locally

SEED_FRAMES, SEED_HOP = 11, 3
NEIGHBOR_COUNT = 10
PROBE_COUNT = 8
MIN_REPEAT_FRAMES = 7
BASELINE_FRACTION = 0.02
BASELINE_FRAME_COUNT = 1000
MIN_GAIN = 1.0
BATCH_SIZE = 4096


@dataclass(frozen=True)
class Repeats:
    """Pairs of similar spans, by descending alignment gain."""

    spans: IntArray  # (repeats, 2, 2): the (start, end) frames of the earlier and the later span
    gains: FloatArray

    def __len__(self) -> int:
        return len(self.gains)

    def __getitem__(self, index: np.ndarray | slice) -> Repeats:
        return Repeats(self.spans[index], self.gains[index])


def find_repeats(frames: FloatArray, bounds: IntArray, model: SearchModel) -> Repeats:
    """Return the repeats in `frames`. No span crosses `bounds`, a `FrameSample.segment_bounds`."""
    seeds = _find_seeds(frames, bounds, model)
    if not len(seeds):
        return Repeats(np.zeros((0, 2, 2), np.int64), np.zeros(0, np.float32))
    baselines = compute_frame_baselines(frames)
    batches = np.array_split(seeds, -(-len(seeds) // BATCH_SIZE))
    alignments = ordered_map(
        lambda batch: align_locally(frames, baselines, bounds, batch), batches, model.threads
    )
    repeats = Repeats(*map(np.concatenate, zip(*alignments, strict=True)))
    is_disjoint = repeats.spans[:, 0, 1] <= repeats.spans[:, 1, 0]
    is_long = np.diff(repeats.spans).min(axis=(1, 2)) >= MIN_REPEAT_FRAMES
    return _select_distinct_repeats(repeats[is_disjoint & is_long & (repeats.gains >= MIN_GAIN)])


def compute_frame_baselines(frames: FloatArray) -> FloatArray:
    """Return, for each frame, the cosine that `BASELINE_FRACTION` of random frames reach with it.

    Only similarity above the baseline counts, so that ubiquitous sounds (pauses, hum, the
    channel response) produce no repeats.
    """
    references = frames[np.random.default_rng(0).integers(len(frames), size=BASELINE_FRAME_COUNT)]
    rank = -round(BASELINE_FRACTION * BASELINE_FRAME_COUNT)
    batches = np.array_split(frames, -(-len(frames) // BATCH_SIZE))
    return np.concatenate([np.partition(b @ references.T, rank)[:, rank].copy() for b in batches])


def _find_seeds(frames: FloatArray, bounds: IntArray, model: SearchModel) -> IntArray:
    """Return the center rows of nearest-neighbor windows, (seeds, 2), the earlier row first."""
    rows = np.arange(len(frames))
    starts = rows[((rows - bounds[:, 0]) % SEED_HOP == 0) & (rows + SEED_FRAMES <= bounds[:, 1])]
    if len(starts) < 2:
        return np.zeros((0, 2), np.int64)
    batches = np.array_split(starts, -(-len(starts) // (BATCH_SIZE // 8)))
    vectors = ordered_map(
        lambda batch: model.embed_windows(frames, batch, batch + SEED_FRAMES),
        batches,
        model.threads,
    )
    neighbors = model.quantizer.find_neighbors(
        np.concatenate([*vectors]), NEIGHBOR_COUNT + 3, PROBE_COUNT, model.threads
    )
    window, rank = np.nonzero(neighbors >= 0)
    seeds = np.sort([starts[window], starts[neighbors[window, rank]]], axis=0).T + SEED_FRAMES // 2
    is_cross_segment = bounds[seeds[:, 0], 0] != bounds[seeds[:, 1], 0]
    seeds = seeds[is_cross_segment | (np.diff(seeds)[:, 0] > SEED_FRAMES + BAND_FRAMES)]
    cells = seeds[:, 0] // (RADIUS_FRAMES // 2) * len(frames) + np.diff(seeds)[:, 0] // BAND_FRAMES
    return np.asarray(seeds[np.unique(cells, return_index=True)[1]])


def _select_distinct_repeats(repeats: Repeats) -> Repeats:
    """Drop each repeat that overlaps a better one on both sides: many seeds lead to one repeat."""
    spans = repeats.spans.tolist()

    def get_buckets(index: int) -> Iterator[tuple[int, int]]:
        earlier, later = (list_cells(start, end, RADIUS_FRAMES) for start, end in spans[index])
        return product(earlier, later)

    def overlaps_both_spans(kept: int, candidate: int) -> bool:
        (a, b), (kept_a, kept_b) = spans[candidate], spans[kept]
        return bool(a[0] < kept_a[1] and kept_a[0] < a[1] and b[0] < kept_b[1] and kept_b[0] < b[1])

    ranked = np.argsort(-repeats.gains, kind="stable").tolist()
    distinct = suppress_overlaps(ranked, get_buckets, overlaps_both_spans)
    return repeats[np.fromiter(distinct, np.int64)]
