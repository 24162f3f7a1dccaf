"""Plot the DTW alignment of a query with one of its hits."""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib import patheffects
from matplotlib.figure import Figure

from speechseq.api.arguments import raise_unless_partial
from speechseq.api.examples import build_queries
from speechseq.api.index import Index
from speechseq.core.arrays import FloatArray, IntArray
from speechseq.core.hits import Example, Hit
from speechseq.core.report import Report
from speechseq.core.timing import EMBEDDING_HOP, Span, to_seconds
from speechseq.errors import InputError
from speechseq.index.scope import SearchScope
from speechseq.plots.figures import create_figure, sanitize_label, use_plot_style
from speechseq.plots.index_lookup import ensure_index, read_indexed_tracks
from speechseq.plots.tiers import ROW_HEIGHT_IN, draw_rows, select_words
from speechseq.search.acoustic.dtw import compute_subsequence_dtw

FRAME_S = to_seconds(1, EMBEDDING_HOP)
CONTEXT_FRAMES = 15


@dataclass(frozen=True)
class DtwAlignment:
    hit: Hit
    similarity: FloatArray  # cosines, (query frames, columns); NaN in pauses
    start: float  # the time of the first column, in seconds; each column is one embedding frame
    path: IntArray  # the column of each query frame
    dtw: float  # the mean cosine along the path, minus the warping penalties

    @property
    def span(self) -> Span:
        return Span(self.start, self.start + self.similarity.shape[1] * FRAME_S)


def find_warp(index: Index, example: Example, rank: int) -> DtwAlignment:
    """Return the alignment of `example` with its hit at the 1-based `rank`."""
    hits = index.search(example, top=rank)
    if len(hits) < rank:
        cause = f"has only {len(hits)} hits" if hits else "has no speech, or the index has none"
        raise InputError(example.path, cause)
    hit, scope = hits[rank - 1], SearchScope(index.store)
    left_context = min(CONTEXT_FRAMES, int(hit.start / FRAME_S))
    hit_frame_count = math.ceil(round((hit.end - hit.start) / FRAME_S, 3))
    frame_edges = hit.start + FRAME_S * np.arange(
        -left_context, hit_frame_count + CONTEXT_FRAMES + 1
    )
    cells = [
        scope.read_frames_by_path(hit.path, hit.channel, Span(*cell))[:1]
        for cell in pairwise(frame_edges)
    ]
    columns = np.flatnonzero([len(cell) for cell in cells])
    frames = index.model.codec.unpack_frames(np.concatenate(cells))
    hit_columns = columns[(left_context <= columns) & (columns < left_context + hit_frame_count)]
    alignments = []
    for query in build_queries(
        [example], index.store, index.model, Report(on_failure=raise_unless_partial)
    ):
        similarity = np.full((len(query.frames), len(cells)), np.nan, np.float32)
        similarity[:, columns] = query.frames @ frames.T
        (score,), (path,) = compute_subsequence_dtw(similarity[:, None, hit_columns])
        alignments.append(
            DtwAlignment(hit, similarity, float(frame_edges[0]), hit_columns[path], float(score))
        )
    # There is one alignment for each channel of the query.
    return max(alignments, key=lambda alignment: alignment.dtw)


def dtw_path(
    index: Index | str | Path,
    query: str | Path,
    *,
    rank: int = 1,
    at: tuple[float, float] | None = None,
    channel: int | None = None,
) -> Figure:
    """Plot the frame similarity matrix of `query` and its hit at `rank`, with the DTW path.

    `at`, a (start, end) pair in seconds, and `channel` select a part of the query file.
    """
    index = ensure_index(index)
    alignment = find_warp(index, Example(query, at, channel), rank)
    hit, span, query_frame_count = alignment.hit, alignment.span, len(alignment.path)
    tracks = read_indexed_tracks(index, hit.path)
    rows = [select_words((s for s in track if s.channel == hit.channel), span) for track in tracks]
    rows = sorted(filter(None, rows), key=len)[-1:]  # the tier with the most words
    with use_plot_style():
        figure = create_figure(6.3, 3.0 + ROW_HEIGHT_IN * len(rows))
        height_ratios = [2.2, *[ROW_HEIGHT_IN] * len(rows)]
        axes, *tier_axes = figure.subplots(
            len(height_ratios), sharex=True, squeeze=False, height_ratios=height_ratios
        )[:, 0]
        image = axes.imshow(
            alignment.similarity,
            "viridis",
            aspect="auto",
            origin="lower",
            interpolation="none",
            extent=(*span, 0, query_frame_count * FRAME_S),
            vmin=0,
            vmax=1,
        )
        outline = [patheffects.withStroke(linewidth=2.4, foreground="black")]
        times = (
            span.start + (alignment.path + 0.5) * FRAME_S,
            (np.arange(query_frame_count) + 0.5) * FRAME_S,
        )
        marker = "o" if query_frame_count < 60 else ""
        axes.plot(*times, "w", marker=marker, ms=2.5, lw=1.2, path_effects=outline)
        for edge in (hit.start, hit.end):
            axes.axvline(edge, color="white", lw=0.7, ls="--")
        axes.set_title(f"Hit {rank}: score {hit.score:.2f}, DTW {alignment.dtw:.2f}")
        axes.set_ylabel(f"Speech in {sanitize_label(Path(query).name, 24)} (s)")
        [axes, *tier_axes][-1].set_xlabel(
            f"Time in {sanitize_label(hit.path.name)}, channel {hit.channel} (s)"
        )
        figure.colorbar(image, ax=axes, label="Cosine of the frames", pad=0.02, extend="min")
        draw_rows(figure, list(zip(tier_axes, rows, strict=True)), span)
    return figure
