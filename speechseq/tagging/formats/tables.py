"""Read tables that have a text column and an optional label column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from speechseq.formats.delimited import TableHeader, iter_header_candidates, iter_table_rows

TEXT_COLUMNS = "text sentence utterance transcript message review comment".split()
LABEL_COLUMNS = "label intent class category sentiment topic".split()


class TextRow(NamedTuple):
    line: int
    text: str
    label: str
    cells: dict[str, str]  # by column name


@dataclass(frozen=True)
class TextTableHeader(TableHeader):
    text_column: int
    label_column: int | None


def find_header(lines: Sequence[str]) -> TextTableHeader | None:
    """Return the first header with a text column, preferring one that also has a label column."""
    candidates = (
        TextTableHeader(
            header.line_number,
            header.delimiter,
            header.names,
            text_column,
            header.find_column(LABEL_COLUMNS),
        )
        for header in iter_header_candidates(lines)
        if (text_column := header.find_column(TEXT_COLUMNS)) is not None
    )
    return min(candidates, key=lambda header: header.label_column is None, default=None)


def read_rows(path: Path, lines: Sequence[str], header: TextTableHeader) -> Iterator[TextRow]:
    """Yield the rows whose text is not empty, with whitespace collapsed."""
    for line_number, cells in iter_table_rows(path, lines, header):
        text, label = (
            "" if column is None else " ".join(cells[header.names[column]].split())
            for column in (header.text_column, header.label_column)
        )
        if text:
            yield TextRow(line_number, text, label, cells)
