"""Export hits as a plain-text table, TSV, CSV or JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from speechseq.core.hits import Hit
from speechseq.core.timing import format_time
from speechseq.formats.delimited import (
    BYTE_ORDER_MARK,
    escape_formula,
    format_delimited,
    format_relative_path,
)
from speechseq.progress import escape_unprintable

SINGLE_FILE_FORMATS = ("table", "tsv", "csv", "json", "html")
PER_RECORDING_FORMATS = ("eaf", "textgrid", "audacity", "clips")
COLUMNS = ("query", "path", "channel", "start", "end", "score", "found_by")


class QueryResult(NamedTuple):
    """A query and its hits."""

    query: Path | str  # the example's file, or the typed or annotated text
    hits: Sequence[Hit]

    @property
    def label(self) -> str:
        return escape_unprintable(self.query.stem if isinstance(self.query, Path) else self.query)


def render_hits(
    results: Iterable[QueryResult], format_name: str, *, is_text_search: bool
) -> Iterator[bytes]:
    """Yield any header, and then one chunk per result. Only a text search has `found_by`."""
    columns = COLUMNS if is_text_search else COLUMNS[:-1]
    delimiter = {"csv": ",", "tsv": "\t"}.get(format_name)
    if delimiter:
        prefix = BYTE_ORDER_MARK if format_name == "csv" else ""
        yield f"{prefix}{delimiter.join(columns)}\n".encode()
    for result in results:
        rows = (row[: len(columns)] for row in _iter_rows(result, escape=bool(delimiter)))
        if delimiter:
            text = format_delimited(rows, delimiter)
        elif format_name == "json":
            objects = (dict(zip(columns, row, strict=True)) for row in rows)
            text = "".join(json.dumps(fields, ensure_ascii=False) + "\n" for fields in objects)
        else:
            text = "".join(f"{line}\n" for line in _iter_table_lines(result, is_text_search))
        yield text.encode(errors="backslashreplace" if format_name == "json" else "surrogateescape")


def _iter_table_lines(result: QueryResult, is_text_search: bool) -> Iterator[str]:
    query, hits = result
    heading = escape_unprintable(query)
    if not any(hit.is_good or hit.found_by == "text" for hit in hits):
        heading += ": no good match; the nearest sounds are" if hits else ": no good match"
    yield heading
    if hits:
        method = "by     " if is_text_search else ""
        yield f"  {'score':<11}  {'start':>10}  {'end':>10}  channel  {method}recording"
    for hit in hits:
        score = f"{hit.score:.2f} {'' if hit.is_good else '(weak)':<6}"
        times = f"{format_time(hit.start):>10}  {format_time(hit.end):>10}"
        method = f"{hit.found_by:<7}" if is_text_search else ""
        path = escape_unprintable(format_relative_path(hit.path))
        yield f"  {score}  {times}  {hit.channel:>7}  {method}{path}"


def _iter_rows(result: QueryResult, *, escape: bool) -> Iterator[tuple[object, ...]]:
    """Yield the values of `COLUMNS`. With `escape`, query text is made safe for spreadsheets."""
    format_path = cache(format_relative_path)
    if isinstance(result.query, Path):
        query = format_path(result.query)
    else:
        query = escape_formula(result.query) if escape else result.query
    for hit in result.hits:
        times = round(hit.start, 3), round(hit.end, 3)
        yield query, format_path(hit.path), hit.channel, *times, round(hit.score, 4), hit.found_by
