"""Draw words along a time axis, like a Praat interval tier."""

import re
from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from speechseq.core.timing import Span
from speechseq.core.transcript import Segment, Word
from speechseq.plots.figures import choose_fonts, sanitize_label

ROW_HEIGHT_IN = 0.3
SMALL_FONT_PT = 6.5
MAX_CHARACTERS = 240


def select_words(segments: Iterable[Segment], span: Span) -> list[Word]:
    """Return the words that overlap `span`. A segment without word timestamps is one word."""
    words = (w for s in segments for w in s.words or [Word(s.text, s.start, s.end, 1)])
    return [w for w in words if w.start < span.end and span.start < w.end and w.word.strip()]


def draw_rows(figure: Figure, rows: Sequence[tuple[Axes, Sequence[Word]]], span: Span) -> None:
    """Draw each row's words on its axes. Call it last, because it measures the final layout."""
    labels = []
    for axes, words in rows:
        axes.set(xlim=span, ylim=(0, 1), yticks=[])
        for word in words:
            start, end = max(word.start, span.start), min(word.end, span.end)
            box = Rectangle((start, 0), end - start, 1, fc="0.95", ec="0.3", lw=0.5)
            label = axes.text((start + end) / 2, 0.5, sanitize_label(word.word, MAX_CHARACTERS))
            label.set(ha="center", va="center_baseline", rotation_mode="anchor", in_layout=False)
            is_clipped = end - start < min(word.end - word.start, 0.1 * (span.end - span.start))
            labels.append((label, axes.add_patch(box), is_clipped))
    choose_fonts(figure)
    figure.draw_without_rendering()
    for label, patch, is_clipped in labels:
        _fit_label(label, patch.get_window_extent())
        label.set_visible(not is_clipped or not label.get_rotation())


def _fit_label(label: Text, box: Bbox) -> None:
    """Shrink `label` to fit `box`. If it gets too small, wrap a sentence or rotate a word."""
    font_size, text = float(label.get_fontsize()), label.get_text()

    def get_max_font_size(extent: float) -> float:
        return min(font_size, 0.92 * font_size * extent / max(1.0, label.get_window_extent().width))

    if get_max_font_size(box.width) < SMALL_FONT_PT and " " in text and box.width > box.height:
        middle = min(re.finditer(" ", text), key=lambda space: abs(2 * space.start() - len(text)))
        label.set(text=f"{text[: middle.start()]}\n{text[middle.end() :]}", va="center")
    horizontal_size, vertical_size = (
        get_max_font_size(box.width),
        min(SMALL_FONT_PT, get_max_font_size(box.height)),
    )
    is_rotated = horizontal_size < SMALL_FONT_PT - 1 and vertical_size > horizontal_size
    label.set(
        fontsize=max(1, vertical_size if is_rotated else horizontal_size),
        rotation=90 if is_rotated else 0,
    )
