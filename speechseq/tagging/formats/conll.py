"""Read CoNLL: a word and its tag on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from speechseq.errors import InputError
from speechseq.formats.delimited import (
    DELIMITERS,
    MAX_HEADER_LINE,
    detect_delimiter,
    iter_header_candidates,
    split_cells,
)
from speechseq.tagging.examples import LabeledSentence, Phrase, normalize_name
from speechseq.tagging.tokenization import to_spoken_words

TAG_PATTERN = re.compile(r"[Oo]|([BIESLUbieslu])[-_](\S.*)")
LABEL_PATTERN = re.compile(r'"?#\s*(?:label|intent)\s*[=:]\s*(.*?)[\s",;]*$', re.IGNORECASE)
COMMENT_PATTERN = re.compile(r'-DOCSTART-|"?#\s*\w+\s*[=:]|sep=.\W*$|```')
INDEX_PATTERN = re.compile(r"(s(ent[a-z]*)?[\W_]*)?\d+|", re.IGNORECASE)
QUOTED_CELL_PATTERN = re.compile(r'".*"')
WORD_COLUMNS = "word words token tokens form text".split()
TAG_COLUMNS = "tag tags label labels slot slots ner bio iob entity".split()
type Cells = list[str]


class ColumnLayout(NamedTuple):
    column_count: int
    word_column: int
    sentence_column: int | None  # holds a sentence ID
    position_column: int | None  # holds the word's position in its sentence
    label_column: int | None

    def is_sentence_boundary(self, previous_row: Cells, row: Cells, sentence_id: str) -> bool:
        """Return whether `row` starts a sentence. `sentence_id` is that of `previous_row`."""
        if self.sentence_column is not None:
            return row[self.sentence_column] not in ("", sentence_id)
        column = self.position_column
        return column is not None and _parse_index(row[column]) <= _parse_index(
            previous_row[column]
        )


@dataclass
class ConllSentence:
    line: int
    label: str | None = None
    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)

    def to_labeled_sentence(self) -> LabeledSentence:
        """Convert BIO, IOB1, BIOES or BILOU tags to phrases."""
        phrases: list[Phrase] = []
        is_inside_slot = False
        for word, tag in zip(self.words, self.tags, strict=True):
            prefix, slot = tag[0].upper(), tag[2:] or None
            if (
                is_inside_slot
                and prefix in "IEL"
                and normalize_name(slot or "") == normalize_name(phrases[-1].slot or "")
            ):
                phrases[-1] = Phrase(phrases[-1].words + to_spoken_words(word), phrases[-1].slot)
            else:
                phrases.append(Phrase(to_spoken_words(word), slot))
            is_inside_slot = prefix in "BI"
        return LabeledSentence.from_phrases(phrases, self.label)


def is_conll(lines: Sequence[str]) -> bool:
    """Return whether at least half of the first non-comment lines end in a tag."""
    lines = _move_tag_column_last(lines[:500])
    rows = [line for line in lines if line.strip(" \t\r\n,;") and line.lstrip()[0] != "#"]
    delimiter = _detect_tag_delimiter(rows)
    return 2 * sum(_is_tagged(_split_row(line, delimiter)) for line in rows) >= max(1, len(rows))


def read_conll(path: Path, lines: Sequence[str]) -> Iterator[ConllSentence]:
    """Yield the sentences in `lines`. `path` is used in error messages.

    The tag is the last column, unless a header names another. A comment `# label = x` before a
    sentence gives its label.
    """
    lines = _move_tag_column_last(lines)
    delimiter = _detect_tag_delimiter(lines)
    rows = [
        [] if COMMENT_PATTERN.match(line.strip()) else _split_row(line, delimiter) for line in lines
    ]
    first_row_index = next((i for i, row in enumerate(rows) if _is_tagged(row)), len(rows))
    header = next(filter(_is_header, reversed(rows[:first_row_index])), [])
    layout = _detect_layout(header, [row for row in rows if _is_tagged(row)])
    sentence, previous_row, sentence_id = ConllSentence(1), header, ""
    for line_number, (raw_line, row) in enumerate(zip([*lines, ""], [*rows, []], strict=True), 1):
        line = raw_line.strip()
        if delimiter in ",;|" and layout.column_count == 2 < len(row):  # an unquoted 1,200
            row = [delimiter.join(row[:-1]), row[-1]]
        is_word_row = _is_tagged(row) and len(row) == layout.column_count
        label_match = LABEL_PATTERN.match(line)
        is_end = label_match or not line.strip(DELIMITERS + " ")
        if sentence.words and (
            is_end or (is_word_row and layout.is_sentence_boundary(previous_row, row, sentence_id))
        ):
            yield sentence
            sentence = ConllSentence(line_number)
        if label_match:
            sentence.label = label_match[1] or None
        elif is_word_row:
            sentence.line = sentence.line if sentence.words else line_number
            sentence.words.append(row[layout.word_column])
            sentence.tags.append(row[-1])
            if layout.label_column is not None:
                sentence.label = row[layout.label_column] or sentence.label
            previous_row = row
            if layout.sentence_column is not None:
                sentence_id = row[layout.sentence_column] or sentence_id
        elif not row or row == header or line.startswith("#"):
            continue
        elif _is_tagged(row):
            raise InputError(
                path, f"line {line_number} has {len(row)} columns, not {layout.column_count}"
            )
        elif (
            line_number > first_row_index
            or sentence.label
            or not _is_title(rows, line_number - 1, first_row_index)
        ):
            raise InputError(
                path, f"line {line_number} is not a word and a tag such as O, B-x or I-x"
            )


def _move_tag_column_last(lines: Sequence[str]) -> Sequence[str]:
    """Rewrite a table whose header puts the tags before its last column, with tab separators."""
    for header in iter_header_candidates(lines):
        names, delimiter = header.names, header.delimiter
        if header.find_column(WORD_COLUMNS) is None or not set(names[:-1]) & set(TAG_COLUMNS):
            continue
        sample = (
            _split_row(line, delimiter) for line in lines[header.line_number :][:MAX_HEADER_LINE]
        )
        tag_counts = Counter(
            index
            for row in sample
            for index, (name, cell) in enumerate(zip(names, row, strict=False))
            if name in TAG_COLUMNS and TAG_PATTERN.fullmatch(cell.strip('"'))
        )
        if tag_counts and (index := tag_counts.most_common(1)[0][0]) < len(names) - 1:
            return [
                _move_cell_last(line, delimiter, index, len(names))
                if line_number >= header.line_number
                else line
                for line_number, line in enumerate(lines, 1)
            ]
    return lines


def _move_cell_last(line: str, delimiter: str, index: int, column_count: int) -> str:
    cells = _split_row(line, delimiter)
    if len(cells) <= index or COMMENT_PATTERN.match(line.strip()):
        return line
    cells += [""] * (column_count - len(cells))
    return "\t".join([*cells[:index], *cells[index + 1 :], cells[index]])


def _detect_layout(header: Cells, rows: list[Cells]) -> ColumnLayout:
    """Infer the columns. Without a header, the word is in the first column that is not an index."""
    column_count = max(
        (row_lengths := Counter(map(len, rows))), key=row_lengths.__getitem__, default=2
    )
    rows = [row for row in rows if len(row) == column_count]
    names = [name.lower() for name in header[:-1]] if len(header) == column_count else []
    index_columns = [
        i for i in range(column_count - 1) if all(INDEX_PATTERN.fullmatch(row[i]) for row in rows)
    ]
    word_columns = [names.index(name) for name in WORD_COLUMNS if name in names]
    word_column = [
        *word_columns,
        *(i for i in range(column_count - 1) if i not in index_columns),
        column_count - 2,
    ][0]
    sentence_columns = [
        i for i, name in enumerate(names) if name.startswith("sent") and i != word_column
    ]
    position_columns = [i for i in index_columns if i < word_column]
    sentence_columns += [
        i
        for i in position_columns
        if 4 * sum(b[i] in ("", a[i]) for a, b in pairwise(rows)) > len(rows)
        and len({row[i] for row in rows}) > 1
        and all(_parse_index(a[i]) <= _parse_index(b[i]) for a, b in pairwise(rows) if b[i])
    ]
    position_columns = [
        i
        for i in position_columns
        if all(row[i] for row in rows) and rows[0][i] != rows[1 % len(rows)][i]
    ]
    label_columns = [i for i, name in enumerate(names) if name in ("intent", "label")]
    sentence_column, position_column, label_column = (
        next(iter(columns), None) for columns in (sentence_columns, position_columns, label_columns)
    )
    return ColumnLayout(column_count, word_column, sentence_column, position_column, label_column)


def _parse_index(cell: str) -> int:
    return int(re.sub(r"\D", "", cell)[:18] or 0)


def _detect_tag_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that precedes the tag in most lines."""

    def is_tagged_line(line: str, delimiter: str) -> bool:
        return delimiter in line.strip() and _is_tagged(_split_row(line, delimiter))

    rows = [line for line in lines[:500] if not line.startswith("#")]
    return detect_delimiter(rows, DELIMITERS + " ", "\t", is_tagged_line)


def _split_row(line: str, delimiter: str) -> Cells:
    line = line.rstrip().rstrip(DELIMITERS + " ")
    if delimiter == " " or delimiter not in line:
        return line.split()
    cells = line.split("\t") if delimiter == "\t" else split_cells(line, delimiter)
    if len(cells) == 1:  # the word is a quotation mark
        cells = line.split(delimiter)
    if delimiter == "\t" and all(QUOTED_CELL_PATTERN.fullmatch(cell) for cell in cells):
        cells = split_cells(line, delimiter)
    *leading_cells, last_cell = map(str.strip, cells)
    unquoted = last_cell.strip(' "')
    should_unquote = TAG_PATTERN.fullmatch(unquoted) or QUOTED_CELL_PATTERN.fullmatch(last_cell)
    return [*leading_cells, unquoted if should_unquote else last_cell]


def _is_tagged(row: Cells) -> bool:
    return len(row) > 1 and bool(TAG_PATTERN.fullmatch(row[-1]))


def _is_header(row: Cells) -> bool:
    names = [name.lower() for name in row]
    return len(row) > 1 and (names[-1] in TAG_COLUMNS or any(n in WORD_COLUMNS for n in names[:-1]))


def _is_title(rows: list[Cells], row_index: int, first_row_index: int) -> bool:
    """Return whether a row is set off from the data and does not end in a mistyped tag."""
    slots = {row[-1][2:].lower() for row in rows[:500] if _is_tagged(row)} - {""}
    is_separated = any(not row or _is_header(row) for row in rows[row_index + 1 : first_row_index])
    last_cell = rows[row_index][-1].lower()
    return is_separated and not (
        len(rows[row_index]) > 1 and (last_cell == "0" or last_cell.endswith((*slots,)))
    )
