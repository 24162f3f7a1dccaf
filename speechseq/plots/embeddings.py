"""Plot an index's embeddings in two dimensions with t-SNE (van der Maaten and Hinton, 2008)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from speechseq.api.arguments import raise_unless_partial, to_string_list
from speechseq.api.index import Index
from speechseq.api.queries import QueryOptions
from speechseq.core.arrays import FloatArray
from speechseq.core.hits import GOOD_SCORE
from speechseq.core.report import Report
from speechseq.errors import IndexAccessError, OptionError, collect_errors
from speechseq.plots.figures import choose_fonts, create_figure, sanitize_label, use_plot_style
from speechseq.plots.index_lookup import ensure_index
from speechseq.plots.sampling import MapPoint, PointSampler
from speechseq.runtime.openmp import get_openmp_thread_count

MIN_POINTS, MAX_POINTS, MAX_GROUPS, MAX_LABELED_POINTS = 5, 5000, 21, 150
# The colorblind-safe palette of Okabe and Ito, without yellow.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^"
LABEL_OFFSETS = [(4, 0), (-4, 0), (0, 6), (0, -6), (4, 7), (-4, -7), (4, -7), (-4, 7)]  # in points


@dataclass(frozen=True)
class EmbeddingMap:
    """Sampled points, with their embeddings, (points, dimensions), and t-SNE coordinates."""

    points: list[MapPoint]
    vectors: FloatArray
    places: FloatArray  # the coordinates, (points, 2); a public name


def make_map(
    index: Index | str | Path,
    *,
    words: str | Sequence[str] = (),
    examples: str | Path | Sequence[str | Path] = (),
    tier: str | None = None,
    within: str | Path | Sequence[str | Path] = (),
    min_score: float = GOOD_SCORE,
    points: int = 800,
    seed: int = 0,
    report: Report | None = None,
) -> EmbeddingMap:
    """Sample and project the points that `embedding_map` draws.

    Transcript matches of `words`, and hits of `examples` that score at least `min_score`, form
    groups. Random spans, chosen by `seed` from the files in `within`, fill the map up to `points`.
    """
    index, report = ensure_index(index), report or Report(on_failure=raise_unless_partial)
    if not MIN_POINTS <= points <= MAX_POINTS:
        raise OptionError(f"points must be from {MIN_POINTS} to {MAX_POINTS}, got {points}")
    if not 0 <= min_score <= 1:
        raise OptionError(f"--min-score must be a number from 0 to 1, got {min_score}")
    sampler = PointSampler(index, to_string_list(within), seed)
    phrases = dict.fromkeys(to_string_list(words))
    paths = [Path(path) for path in to_string_list(examples)]
    query_groups = QueryOptions(tier=tier).collect_queries(
        paths, lambda: [*index.durations()], report.record_failure
    )
    if (group_count := len(phrases) + len(query_groups)) > MAX_GROUPS:
        raise OptionError(
            f"words and examples must number at most {MAX_GROUPS} in total, got {group_count}"
        )
    requested = [point for phrase in phrases for point in sampler.sample_exact_matches(phrase)]
    for name, clips in query_groups:
        with collect_errors(Path(clips[0].path), report.record_failure):
            requested += sampler.sample_example_hits(
                name.stem if isinstance(name, Path) else name, clips, min_score, report
            )
    background = sampler.sample_background(
        max(0, points - len(requested)), with_groups=not requested
    )
    map_points = [
        *requested,
        *(p for p in background if not any(p.is_centered_in(other) for other in requested)),
    ]
    if len(map_points) < MIN_POINTS:
        raise IndexAccessError(f"{index.folder}: has too little speech for a map")
    offsets = np.cumsum([0, *(len(point.frames) for point in map_points)])
    frames = np.concatenate([point.frames for point in map_points])
    vectors = sampler.model.embed_windows(frames, offsets[:-1], offsets[1:])
    projection = TSNE(
        perplexity=min(20, max(2, len(map_points) / 15)), random_state=seed, max_iter=600
    )
    with threadpool_limits(get_openmp_thread_count(index.threads), "openmp"):
        return EmbeddingMap(map_points, vectors, projection.fit_transform(vectors))


def embedding_map(index: Index | str | Path, **options: Any) -> Figure:
    """Plot a sample of the index's speech, with acoustically similar spans close together.

    `options` are those of `make_map`. It colors `words` and the good hits of `examples`, or by
    default the most frequent words, if the index has transcripts.
    """
    map_data = make_map(index, **options)
    with use_plot_style():
        figure = create_figure(6.3, 4.6)
        _draw_map(figure.subplots(), map_data)
    return figure


def _draw_map(axes: Axes, map_data: EmbeddingMap) -> None:
    coordinates, points = map_data.places, map_data.points
    groups = np.array([point.group for point in points], object)
    is_example = np.array([point.place is None for point in points])

    def draw_points(positions: FloatArray, size: int, color: str, marker: str) -> Artist:
        x, y = positions.T
        return axes.scatter(x, y, size, color=color, marker=marker, edgecolors="white", lw=0.3)

    draw_points(coordinates[groups == ""], 9, "0.7", "o")
    labels, handles = [], []
    names = [name for name in dict.fromkeys(groups) if name]
    for name, (marker, color) in zip(names, product(MARKERS, COLORS), strict=False):
        in_group = groups == name
        handles.append(draw_points(coordinates[in_group & ~is_example], 24, color, marker))
        draw_points(coordinates[in_group & is_example], 110, color, "*")
        distances = np.linalg.norm(coordinates[in_group, None] - coordinates[in_group], axis=2)
        labels.append(
            _add_label(axes, name, coordinates[in_group][distances.sum(1).argmin()], color, 8.5)
        )
    ungrouped = [i for i, point in enumerate(points) if point.text and not point.group]
    if len(ungrouped) <= MAX_LABELED_POINTS:
        labels += [_add_label(axes, points[i].text, coordinates[i], "0.4", 6) for i in ungrouped]
    if is_example.any():
        handles.append(draw_points(coordinates[:0], 110, "0.3", "*"))
        names.append("(an example)")
    if handles:
        legend = axes.legend(
            handles, ["-"] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(sanitize_label(name, 24))  # `legend` hides a label that starts with "_"
    unit_name = "words" if any(point.text for point in points) else "spans of speech"
    axes.set(xticks=[], yticks=[], xlabel=f"t-SNE of the vectors of {len(points)} {unit_name}")
    axes.margins(0.07)
    _position_labels(
        axes,
        labels,
        coordinates
        if len(ungrouped) <= MAX_LABELED_POINTS and ungrouped
        else coordinates[groups != ""],
    )


def _add_label(axes: Axes, text: str, position: FloatArray, color: str, size: float) -> Annotation:
    label = axes.annotate(
        sanitize_label(text, 24), tuple(position), (0, 0), textcoords="offset points"
    )
    label.set(color=color, size=size, va="center", in_layout=False)
    label.set_bbox({"fc": "white", "lw": 0, "alpha": 0.7, "pad": 0.5})
    return label


def _position_labels(axes: Axes, labels: list[Annotation], obstacles: FloatArray) -> None:
    """Move each label to its first offset without overlap, or hide it if it names no group."""
    figure = axes.get_figure(root=True)
    assert figure
    choose_fonts(figure)
    figure.draw_without_rendering()
    axes_box, pixel_positions = axes.get_window_extent(), axes.transData.transform(obstacles)
    occupied = [Bbox([point, point]).padded(2) for point in pixel_positions]
    for label in labels:
        is_group = label.get_color() in COLORS
        for scale, (x, y) in product((1.3, 2, 3, 4.5) if is_group else (0.9,), LABEL_OFFSETS):
            label.set(position=(x * scale, y * scale), ha=("center", "left", "right")[np.sign(x)])
            box = label.get_window_extent()
            if not box.count_overlaps(occupied) and axes_box.count_contains(box.corners()) == 4:
                break
        else:
            label.set_visible(is_group)
        if label.get_visible():
            occupied.append(box.padded(4, 0))
