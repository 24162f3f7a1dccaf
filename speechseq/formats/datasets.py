"""Read transcribed speech for training and evaluation: manifests, ELAN and Praat tiers."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from speechseq.core.timing import Span, parse_time
from speechseq.errors import InputError
from speechseq.filesystem.paths import is_confirmed, is_directory, is_file
from speechseq.filesystem.scanning import find_recordings
from speechseq.filesystem.text_files import read_lines
from speechseq.formats.annotations.document import (
    EXTENSIONS,
    Annotation,
    AnnotationDocument,
    get_nonempty_tiers,
    select_tier,
)
from speechseq.formats.annotations.linked_media import find_media, get_annotation_span
from speechseq.formats.annotations.loader import open_document
from speechseq.formats.delimited import iter_header_candidates, iter_table_rows
from speechseq.formats.transcript.readers import parse_channel_name, parse_source
from speechseq.limits import MAX_RECORD_CHARACTERS
from speechseq.progress import escape_unprintable, get_console

# The accepted names of a manifest's text column, in order of preference.
TEXT_COLUMNS = ("text", "word", "sentence", "transcription", "transcript")
MANIFEST_NAME = "text.tsv"


@dataclass(frozen=True)
class Label:
    """The reference text of a whole recording, or the word of a spoken query."""

    path: Path
    text: str


class Utterance(NamedTuple):
    """A transcribed span of a recording."""

    path: Path
    span: Span  # ends at infinity for a whole file
    text: str
    speaker: str = ""
    channel: int | None = None  # None selects the loudest
    tier: str = ""  # empty for a row of a manifest


def read_labels(manifest_path: Path, column: str = "text") -> list[Label]:
    """Return one label per recording, from `column`, or else from the first of `TEXT_COLUMNS`."""
    labels: dict[Path, Label] = {}
    for line_number, row in read_manifest_rows(manifest_path):
        path = resolve_recording_path(manifest_path, line_number, row["path"])
        label = Label(path, next(row[name] for name in (column, *TEXT_COLUMNS) if name in row))
        if labels.setdefault(path, label) != label:
            cause = f"line {line_number} gives {row['path']!r} a second text"
            raise InputError(manifest_path, cause)
    return list(labels.values())


def resolve_recording_path(
    manifest_path: Path, line_number: int, path_text: str, *fallback_directories: Path
) -> Path:
    """Find the file `path_text` relative to the manifest, or else to `fallback_directories`."""
    for directory in (manifest_path.parent, *fallback_directories):
        if is_confirmed(is_file, path := directory / path_text.replace("\\", "/")):
            return path
    raise InputError(manifest_path, f"line {line_number}: there is no recording {path_text!r}")


def read_manifest_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Return the line number of each row, and its cells by lowercase column name."""
    lines = list(read_lines(path))
    for header in iter_header_candidates(lines):
        if "path" in header.names and header.find_column(TEXT_COLUMNS) is not None:
            if not (rows := list(iter_table_rows(path, lines, header))):
                raise InputError(path, "has no rows below its header")
            return rows
    raise InputError(path, "needs a header with the columns 'path' and 'text' (or 'word')")


def read_utterances(
    paths: Sequence[Path], tiers: Sequence[str] = (), media: Path | None = None
) -> list[Utterance]:
    """Return the distinct utterances of manifests, annotation files, or directories of them.

    `tiers` are case-insensitive glob patterns; a file with no matching tier is skipped with a
    warning. Recordings that have moved are looked up under the directory `media`.
    """
    media_paths = [r.path for r in find_recordings([media], _print_skipped)] if media else []
    fallback_directories = [Path(), media] if media else [Path()]
    utterances: list[Utterance] = []
    tier_errors: list[InputError] = []
    for path in (file for root in paths for file in _list_dataset_files(root)):
        if path.suffix.lower() not in EXTENSIONS:
            utterances += _read_manifest_utterances(path, fallback_directories)
        elif selected_tiers := _select_tiers(document := open_document(path), tiers):
            utterances += _iter_tier_utterances(document, selected_tiers, media_paths)
        else:
            patterns = " or ".join(map(repr, tiers or ["*"]))
            names = ", ".join(map(repr, get_nonempty_tiers(document))) or "none"
            cause = f"has no text on a tier like {patterns}; tiers with timed text: {names}"
            tier_errors.append(InputError(path, cause))
    if not utterances:
        raise tier_errors[0] if tier_errors else InputError(paths[0], "has no transcribed speech")
    for error in tier_errors:
        _print_skipped(error)
    return list({(u.path.resolve(), u.span, u.text): u for u in utterances}.values())


def _print_skipped(error: InputError) -> None:
    get_console().print(f"Skipped {escape_unprintable(error)}")


def _list_dataset_files(path: Path) -> list[Path]:
    """Expand a directory to its manifest, or else to all its annotation files."""
    if not is_directory(path):
        return [path]
    if is_file(path / MANIFEST_NAME):
        return [path / MANIFEST_NAME]

    def raise_input_error(error: OSError) -> None:
        raise InputError.from_os_error(error.filename, error) from error

    walk = path.walk(on_error=raise_input_error)
    files = sorted(directory / name for directory, _, names in walk for name in names)
    documents = [p for p in files if p.suffix.lower() in EXTENSIONS and not p.name.startswith(".")]
    if not documents:
        raise InputError(path, f"has no ELAN or Praat files, and no {MANIFEST_NAME}")
    return documents


def _select_tiers(
    document: AnnotationDocument, patterns: Sequence[str]
) -> dict[str, list[Annotation]]:
    tiers = get_nonempty_tiers(document)
    if not patterns:
        return {"": select_tier(document, None)} if tiers else {}
    globs = [pattern.strip().casefold().replace("[", "[[]") for pattern in patterns]
    return {
        name: tier
        for name, tier in tiers.items()
        if any(fnmatchcase(name.casefold(), glob) for glob in globs)
    }


def _iter_tier_utterances(
    document: AnnotationDocument, tiers: Mapping[str, list[Annotation]], media_paths: Sequence[Path]
) -> Iterator[Utterance]:
    if not (linked := next(find_media(document, media_paths), None)):
        cause = "the linked recording cannot be found; pass its directory with --media"
        raise InputError(document.path, cause)
    path, origin_ms = linked
    for name, tier in tiers.items():
        channel = parse_channel_name(name)
        for annotation in tier:
            span = get_annotation_span(annotation, origin_ms)
            yield Utterance(path, span, annotation.text, "", channel, name or "tier")


def _read_manifest_utterances(
    path: Path, fallback_directories: Sequence[Path]
) -> Iterator[Utterance]:
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    for line_number, row in _read_json_rows(path) if is_json else read_manifest_rows(path):
        recording = resolve_recording_path(path, line_number, row["path"], *fallback_directories)
        try:
            span = _parse_span(row)
            speaker, channel = _parse_speaker_and_channel(row)
        except ValueError as error:
            raise InputError(path, f"line {line_number}: {error}") from error
        text = next(row[name] for name in TEXT_COLUMNS if name in row)
        yield Utterance(recording, span, text, speaker, channel)


def _parse_span(row: Mapping[str, str]) -> Span:
    times = [parse_time(cell) for name in ("start", "end") if (cell := row.get(name))]
    if not times:
        return Span(0, math.inf)
    if len(times) == 1:
        raise ValueError("give both a start and an end, or neither")
    start, end = times
    if start >= end:
        raise ValueError(f"the end must be after the start, got start {start:g} and end {end:g}")
    return Span(start, end)


def _parse_speaker_and_channel(row: Mapping[str, str]) -> tuple[str, int | None]:
    """A speaker cell such as "channel 1" names only a channel. The channel cell overrides it."""
    source, channel_text = row.get("speaker") or row.get("client_id", ""), row.get("channel")
    if channel_text and not channel_text.isdecimal():
        raise ValueError(f"channel must be an integer from 0, got {channel_text!r}")
    channel, speaker = parse_source(source)
    return speaker or "", int(channel_text) if channel_text else channel


def _read_json_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield (line number, row). A line is one utterance, or a transcript with `segments`."""
    for line_number, line in enumerate(read_lines(path, MAX_RECORD_CHARACTERS), 1):
        try:
            record = json.loads(line) if line.strip() else {"segments": []}
            for segment in record.get("segments", [{}]):
                row = _extract_cells(record) | _extract_cells(segment)
                if "path" not in row or not row.keys() & set(TEXT_COLUMNS):
                    raise ValueError
                yield line_number, row
        except (AttributeError, TypeError, ValueError, RecursionError) as error:
            example = '{"path": "a.wav", "text": "..."}'
            raise InputError(path, f"line {line_number} is not an object like {example}") from error


def _extract_cells(fields: Mapping[str, Any]) -> dict[str, str]:
    """Return the scalar `fields` as strings, by lowercase name."""
    return {
        name.strip().lower(): str(value)
        for name, value in fields.items()
        if isinstance(value, str | float | int)
    }
