"""Render tagging results as JSON Lines, as CSV with a column for each slot, or as CoNLL."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from speechseq.filesystem.paths import is_confirmed, is_file
from speechseq.formats.delimited import (
    BYTE_ORDER_MARK,
    escape_formula,
    format_delimited,
    format_relative_path,
)
from speechseq.progress import escape_unprintable
from speechseq.tagging.examples import NO_LABEL_NAME
from speechseq.tagging.results import Slot, TaggedDocument, Turn

FIRST_COLUMNS = ("path", "line", "channel", "start", "end", "label", "confidence")
LAST_COLUMNS = ("key_terms", "text", "speaker")
SLOT_DETAIL_COLUMNS = ("start", "end", "confidence", "corrected_from")
MONTH_PATTERN = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|(nov|dec)(ember)?)"
)
# Values that a spreadsheet would strip of zeros, round, or parse as a date or an exponent.
SPREADSHEET_COERCION_PATTERN = re.compile(
    r"0\d.*|\d{12,}|\d+e\d+|\d+([-/:]\d+)+( ?[ap]m)?|\d+(\.\d+){2}|\d+ [ap]m|\d+ \d+/\d+"
    rf"|{MONTH_PATTERN}([-/., ]+\d+){{1,2}}|\d+[-/. ]*{MONTH_PATTERN}([-/., ]+\d+)?",
    re.IGNORECASE,
)
# The first characters of each output format.
OUTPUT_START_PATTERN = re.compile(
    rf"{BYTE_ORDER_MARK}?({','.join(FIRST_COLUMNS)},|# path = |"
    r'\{"path": "(\\.|[^"\\])*", "line": )'
)


def is_tagger_output(path: Path) -> bool:
    """Return whether the file starts like an output of `tag`."""
    if not is_confirmed(is_file, path) or not os.access(path, os.R_OK):
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(OUTPUT_START_PATTERN.match(file.read(10_000)))


def render_header(format_name: str, slot_names: Sequence[str]) -> bytes:
    """Return the header row for csv, or else nothing. `slot_names` are all the model's slots."""
    if format_name != "csv":
        return b""
    reserved = FIRST_COLUMNS + LAST_COLUMNS
    value_columns = [f"{slot}_value" if slot.lower() in reserved else slot for slot in slot_names]
    detail_columns = [f"{slot}_{detail}" for slot in slot_names for detail in SLOT_DETAIL_COLUMNS]
    names = map(escape_formula, [*FIRST_COLUMNS, *value_columns, *detail_columns, *LAST_COLUMNS])
    return (BYTE_ORDER_MARK + format_delimited([names])).encode()


def render_result(result: TaggedDocument, format_name: str, slot_names: Sequence[str]) -> bytes:
    """Return `result` as UTF-8 in the format "json", "csv" or "conll"."""
    if format_name == "json":
        text = json.dumps(result.to_dict(), ensure_ascii=False) + "\n"
    elif format_name == "csv":
        text = format_delimited(_iter_csv_rows(result, slot_names))
    else:
        text = "".join(line + "\n" for line in _iter_conll_lines(result))
    return text.encode(errors="backslashreplace")  # for undecodable file names


def _iter_csv_rows(result: TaggedDocument, slot_names: Sequence[str]) -> Iterator[list[object]]:
    """Yield one row per turn. Multiple values of a slot share its cells."""
    source = [format_relative_path(result.path), result.line]
    if not result.turns:
        slot_column_count = (1 + len(SLOT_DETAIL_COLUMNS)) * len(slot_names)
        column_count = len(FIRST_COLUMNS) + slot_column_count + len(LAST_COLUMNS)
        yield [*source, *[""] * (column_count - len(source))]
    for turn in result.turns:
        groups = [[slot for slot in turn.slots if slot.name == name] for name in slot_names]
        yield [
            *source,
            *(turn.channel, turn.start, turn.end, _format_cell([turn.label]), turn.confidence),
            *(_format_cell(slot.text for slot in group) for group in groups),
            *(cell for group in groups for cell in _iter_detail_cells(group)),
            _format_cell(
                t.text if t.start is None else f"{t.text} ({t.start})" for t in turn.key_terms
            ),
            _format_cell([turn.text]),
            _format_cell([turn.speaker]),
        ]


def _iter_detail_cells(slots: Sequence[Slot]) -> Iterator[str]:
    yield from (
        _join_values(getattr(slot, name) for slot in slots) for name in SLOT_DETAIL_COLUMNS[:-1]
    )
    is_corrected = any(slot.corrected for slot in slots)
    originals = (slot.heard if slot.corrected else "" for slot in slots)
    yield _format_cell(originals) if is_corrected else ""


def _join_values(values: Iterable[object]) -> str:
    return " | ".join(str(value) for value in values if value is not None)


def _format_cell(values: Iterable[object]) -> str:
    """Join `values`, escaped so that a spreadsheet keeps them as text."""
    # In locales whose delimiter is a semicolon, a formula could start after one.
    text = re.sub(r";(?=[\s\"]*[-=+@])", ";'", escape_formula(_join_values(values)))
    return f"'{text}" if SPREADSHEET_COERCION_PATTERN.fullmatch(text) else text


def _iter_conll_lines(result: TaggedDocument) -> Iterator[str]:
    """Yield a sentence per turn of a recording, or one sentence for a line of text."""
    groups = [[turn] for turn in result.turns] if result.line is None else [result.turns]
    for turns in groups:
        yield f"# path = {escape_unprintable(result.path)}"
        if turns and turns[0].start is not None:
            yield f"# channel = {turns[0].channel}, start = {turns[0].start}, end = {turns[0].end}"
        if turns and turns[0].speaker:
            yield f"# speaker = {escape_unprintable(turns[0].speaker)}"
        label = turns[0].label if result.line is None else result.label
        if label or not any(turn.slots for turn in turns):  # else the model knows no labels
            yield f"# label = {escape_unprintable(label or NO_LABEL_NAME)}"
        for turn in turns:
            yield from _iter_conll_words(turn)
        yield ""


def _iter_conll_words(turn: Turn) -> Iterator[str]:
    """Yield each whitespace-separated word with its BIO tag."""
    previous_slot = None
    for word in re.finditer(r"\S+", turn.text):
        overlapping = (
            slot
            for slot in turn.slots
            if word.start() < slot.offset + len(slot.heard) and slot.offset < word.end()
        )
        slot = next(overlapping, None)
        prefix = "I" if slot is previous_slot else "B"
        tag = f"{prefix}-{slot.name}" if slot else "O"
        yield f"{word[0]}\t{tag}"
        previous_slot = slot
