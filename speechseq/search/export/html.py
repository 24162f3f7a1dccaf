"""Export hits as a self-contained HTML page with embedded audio and no scripts."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from html import escape
from pathlib import Path

import numpy as np

from speechseq.core.arrays import FloatArray
from speechseq.core.hits import Hit
from speechseq.core.timing import format_time, to_seconds
from speechseq.errors import InputError
from speechseq.formats.delimited import format_relative_path
from speechseq.index.catalog import CatalogEntry
from speechseq.progress import escape_unprintable
from speechseq.search.export.clips import encode_clip, read_hit_audio
from speechseq.search.export.tables import QueryResult

CONTEXT_S = 0.8
BAR_COUNT, WAVEFORM_HEIGHT = 120, 40
HTML_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>speechseq hits</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; media-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 16px/1.4 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
ol { padding: 0; list-style: none }
li { display: flex; flex-wrap: wrap; gap: .5rem 1rem; align-items: center; padding: .6rem 0;
  border-top: 1px solid #8884 }
li div { flex: 1 1 14rem; overflow-wrap: anywhere }
small { display: block; opacity: .7 }
svg { width: 15rem; height: 2.5rem }
rect { fill: #f5a62355 } path { stroke: #4a7ab5; stroke-width: .7 }
.weak b { font-weight: normal; opacity: .7 }
</style>
"""


def render_html_report(
    results: Iterable[QueryResult],
    entries: Mapping[Path, CatalogEntry],
    on_error: Callable[[InputError], None],
) -> Iterator[bytes]:
    """Yield the page in chunks. A hit with unreadable audio is listed and passed to `on_error`."""
    yield HTML_HEAD.encode()
    for result in results:
        notice = "" if any(hit.is_good for hit in result.hits) else "<p>No good match.</p>"
        yield f"<h2>{escape(result.label)}</h2>{notice}<ol>\n".encode()
        yield from (_render_hit(hit, entries[hit.path], on_error).encode() for hit in result.hits)
        yield b"</ol>\n"


def _render_hit(hit: Hit, entry: CatalogEntry, on_error: Callable[[InputError], None]) -> str:
    try:
        samples, span = read_hit_audio(hit, entry, CONTEXT_S)
        samples = samples - samples.mean()
        samples *= 0.9 / max(1e-9, np.abs(samples).max())  # makes quiet hits audible
        audio = b64encode(encode_clip(samples, "mp3")).decode()
        player = _render_waveform(samples, hit.start - span.start, hit.end - hit.start)
        player += f'<audio controls preload="none" src="data:audio/mpeg;base64,{audio}"></audio>'
    except InputError as error:
        on_error(error)
        player = f"<em>{escape(escape_unprintable(error.cause))}</em>"
    path = escape(escape_unprintable(format_relative_path(hit.path)))
    times = f"{format_time(hit.start)} to {format_time(hit.end)}"
    details = f"{times}, channel {hit.channel}, by {hit.found_by}"
    return (
        f'<li class="{"" if hit.is_good else "weak"}"><b>{hit.score:.2f}</b>'
        f"<div>{path}<small>{details}</small></div>{player}</li>\n"
    )


def _render_waveform(samples: FloatArray, start_s: float, duration_s: float) -> str:
    """Return an SVG of `samples`, with `duration_s` highlighted from `start_s`."""
    height = WAVEFORM_HEIGHT
    peaks = [np.abs(part).max(initial=0.02) * height for part in np.array_split(samples, BAR_COUNT)]
    bars = "".join(f"M{x}.5 {(height - peak) / 2:.1f}v{peak:.1f}" for x, peak in enumerate(peaks))
    scale = BAR_COUNT / to_seconds(len(samples))
    return (
        f'<svg viewBox="0 0 {BAR_COUNT} {height}" preserveAspectRatio="none" aria-hidden="true">'
        f'<rect x="{start_s * scale:.1f}" width="{duration_s * scale:.1f}" height="{height}"/>'
        f'<path d="{bars}"/></svg>'
    )
