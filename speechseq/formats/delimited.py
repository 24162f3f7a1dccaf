"""Read and write delimited tables.

The reader accepts any common delimiter, a title above the header, and empty rows. The writer's
helpers keep a spreadsheet from interpreting cells as formulas.
"""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from speechseq.errors import InputError
from speechseq.limits import MAX_LINE_CHARACTERS

DELIMITERS = "\t,;|"
NO_DELIMITER = "\0"  # for a single-column table, whose text must not be split at commas
MAX_HEADER_LINE = 20
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not decode a CSV file as UTF-8

# One cell can hold the transcript of hours of speech.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


@dataclass(frozen=True)
class TableHeader:
    """The header row of a table."""

    line_number: int  # starts at 1
    delimiter: str
    names: list[str]  # lowercase

    def find_column(self, aliases: Iterable[str]) -> int | None:
        """Return the column index of the first of `aliases` that the header has."""
        return next((self.names.index(name) for name in aliases if name in self.names), None)


def split_cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter, skipinitialspace=True))


def detect_delimiter(
    lines: Sequence[str],
    candidates: str,
    default: str = ",",
    is_valid: Callable[[str, str], bool] = lambda line, delimiter: True,
) -> str:
    """Return the character of `candidates` that occurs in the most `lines`, or else `default`.

    A line counts only if `is_valid(line, delimiter)`. The earlier candidate wins a tie. For a
    table with a header, use `iter_header_candidates` and let the column names decide.
    """
    line_counts = {
        delimiter: sum(delimiter in line and is_valid(line, delimiter) for line in lines)
        for delimiter in candidates
    }
    best = max(line_counts, key=line_counts.__getitem__)
    return best if line_counts[best] else default


def iter_header_candidates(lines: Sequence[str]) -> Iterator[TableHeader]:
    """Yield each of the first lines, split at each delimiter. The caller selects by column name."""
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        for delimiter in DELIMITERS:
            names = [cell.strip().strip('"').lower() for cell in split_cells(line, delimiter)]
            yield TableHeader(line_number, delimiter if len(names) > 1 else NO_DELIMITER, names)


def iter_table_rows(
    path: Path, lines: Sequence[str], header: TableHeader
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells by column name of each row below `header`.

    Empty rows, Markdown fences and repeated headers are skipped. Of duplicate column names, the
    first is used. `path` is only for error messages.
    """
    names = header.names
    for line_number, record in _parse_records(path, lines, header):
        cells = [cell.strip() for cell in record]
        if any(cells[len(names) :]):
            hint = f"quote text that contains {header.delimiter!r}"
            raise InputError(path, f"line {line_number} has more cells than the header; {hint}")
        if "".join(cells) not in ("", "```") and [cell.lower() for cell in cells] != names:
            cells += [""] * len(names)
            yield line_number, {name: cells[names.index(name)] for name in names}


def _parse_records(
    path: Path, lines: Sequence[str], header: TableHeader
) -> Iterator[tuple[int, list[str]]]:
    """A quoted cell may span lines. With tabs or bars, a quotation mark may also be literal."""
    delimiter, index = header.delimiter, header.line_number
    allows_literal_quotes = delimiter not in ",;"
    while index < len(lines):
        remaining = (lines[n] for n in range(index, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, line_count = next(reader), reader.line_num
            if allows_literal_quotes and line_count > 1 and delimiter in "".join(cells):
                raise csv.Error
        except csv.Error as error:
            cells, line_count = lines[index].split(delimiter), 1
            if not allows_literal_quotes and len(cells) != len(header.names):
                if lines[index].count('"') % 2:
                    cause = f"line {index + 1} has a stray quotation mark"
                    raise InputError(path, cause) from error
                cells = split_cells(lines[index], delimiter)  # allows a space after a closing quote
        yield index + 1, cells
        index += line_count


def escape_formula(cell: str) -> str:
    """Collapse whitespace, and prefix an apostrophe if `cell` would be read as a formula."""
    cell = " ".join(cell.split())
    return f"'{cell}" if cell.startswith(FORMULA_PREFIXES) else cell


def format_delimited(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def format_relative_path(path: Path) -> str:
    """Return `path`, relative if it is under the working directory, and never like a formula."""
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return os.curdir + os.sep + text if text.startswith(FORMULA_PREFIXES) else text
