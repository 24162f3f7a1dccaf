"""Readers for the user's vocabulary: hotword lists, and lexicons with optional pronunciations."""

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from speechseq.asr.options import RecognitionOptions
from speechseq.errors import InputError
from speechseq.filesystem.text_files import read_lines
from speechseq.formats.delimited import (
    DELIMITERS,
    MAX_HEADER_LINE,
    TableHeader,
    detect_delimiter,
    iter_header_candidates,
    iter_table_rows,
    split_cells,
)
from speechseq.lm.arpa import read_arpa
from speechseq.lm.ngram import Ngrams
from speechseq.text.normalization import verbalize_word
from speechseq.text.units import PHONES

MAX_HOTWORDS, MAX_ENTRY_CHARACTERS = 5_000, 100
MAX_TITLE_LINES = 2
UNKNOWN_HEADER_MESSAGE = "is a header without a column named word or name"
COMMENT_PREFIXES = ("#", ";;;", "sep=", "```")
WORD_COLUMNS = [
    f"{name}{suffix}"
    for name in ("hotword", "keyword", "word", "term", "phrase", "name")
    for suffix in ("", "s")
]
PHONE_COLUMNS = ["phones", "phonemes", "pronunciation"]
OTHER_COLUMNS = ["weight", "boost", "count", "notes", "remarks"]
SLOT = re.compile(r"\{[\w :-]+\}")
NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
# As in `Okonjo:3` and `Zentrivo :1.5`, but not in the time or verse `3:16`.
COLON_WEIGHT = re.compile(rf"(?:^|(?<=\s))\d+:\d+$|(\s*:\s*{NUMBER.pattern})$")
LIST_MARKER = re.compile(r"^(?:[-*\u2022\u2013]|\d{1,4}[.)])\s+")
INVISIBLE_CHARACTERS = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
JOINERS = re.compile("[\u200c\u200d]")  # part of the spelling in Persian and Indic scripts


def is_template_file(path: Path) -> bool:
    """Return whether a hotword file has `{slot}` placeholders, as a tagger's templates do."""
    return any(SLOT.search(cell) for _, cells in _read_rows(path) for cell in cells)


def read_hotwords(path: Path) -> list[str]:
    """Return the distinct hotwords of a list or a table. A line may hold several, delimited."""
    if is_template_file(path):
        raise InputError(path, "is a template file; expand it to hotwords before recognition")
    hotwords: dict[str, None] = {}
    for line_number, cells in _read_rows(path):
        # A number after a colon or in a cell of its own is another tool's weight or a row number.
        entries = [COLON_WEIGHT.sub(lambda match: "" if match[1] else match[0], c) for c in cells]
        words = [entry for entry in entries if entry and not NUMBER.fullmatch(entry)]
        for word in words or filter(None, entries[:1]):
            hotwords[_validate_entry(path, line_number, word)] = None
        if len(hotwords) > MAX_HOTWORDS:
            raise InputError(path, f"has more than {MAX_HOTWORDS} hotwords")
    if not hotwords:
        raise InputError(path, "has no hotwords")
    return list(hotwords)


def select_hotwords(lists: Iterable[Sequence[str]]) -> list[str]:
    """Return the slot values to use as hotwords: whole lists, shortest first, up to the limit."""
    hotwords: dict[str, None] = {}
    for values in sorted(lists, key=len):
        # A listed number is only an example, and must not bias the recognition of other numbers.
        words = [v for v in values if len(v) <= MAX_ENTRY_CHARACTERS and not re.search(r"\d", v)]
        if len(hotwords) + len(words) <= MAX_HOTWORDS:
            hotwords |= dict.fromkeys(words)
    return list(hotwords)


def read_lexicon(path: Path) -> dict[str, list[list[str]]]:
    """Return the pronunciations of each word. A line has a word and, optionally, ARPAbet phones."""
    lexicon: dict[str, list[list[str]]] = {}
    rows = [
        (line_number, " ".join(cells).partition(" #")[0].split())
        for line_number, cells in _read_rows(path)
    ]
    # Counts or IDs follow every word, and each word once. Otherwise "option 1" is a phrase.
    has_counts = len({fields[0] for _, fields in rows if NUMBER.fullmatch(fields[-1])}) == len(rows)
    for line_number, (word, *fields) in rows:
        if word[0] in "<[!{":  # other recognizers' special tokens for silence and noise
            continue
        phones = [f.upper().rstrip("012") for f in fields if not NUMBER.fullmatch(f)]
        invalid_phones = [phone for phone in phones if phone not in PHONES]
        look_like_phones = len(phones) > 1 and max(map(len, phones)) <= 2
        if _is_phrase_with_letters(word, fields) or not (phones or has_counts):
            for entry in [word, *fields]:
                lexicon.setdefault(_validate_entry(path, line_number, entry), [])
        elif (
            len(phones) == 1
            and not invalid_phones
            and fields[-1].islower()
            and _needs_several_phones(word)
        ):
            raise InputError(
                path,
                f"line {line_number} is ambiguous: {fields[-1]!r} may be a word or the phone of "
                f"{word!r}; write each word on its own line",
            )
        elif phones and not invalid_phones:
            word = _validate_entry(path, line_number, re.sub(r"\(\d+\)$", "", word))
            lexicon.setdefault(word, []).append(phones)
        elif phones and (2 * len(invalid_phones) <= len(phones) or look_like_phones):
            raise InputError(
                path, f"line {line_number}: {invalid_phones[0]!r} is not an ARPAbet phone"
            )
        else:
            for entry in [word, *fields] if phones else [word]:
                lexicon.setdefault(_validate_entry(path, line_number, entry), [])
    if not any(verbalize_word(word)[0] for word in lexicon):
        raise InputError(path, "has no words")
    if unspellable_words := [word for word in lexicon if not verbalize_word(word)[0]]:
        raise InputError(
            path, f"{unspellable_words[0]!r} has no Latin letters, and pass 1 supports only English"
        )
    return lexicon


def _is_phrase_with_letters(word: str, fields: Sequence[str]) -> bool:
    """Whether `fields` are letter names, as in "option B", and not the phones of `word`.

    Every one-letter phone is a consonant, so these can only pronounce a word like "mm" or "s".
    """
    names, letters = {field.upper() for field in fields}, set(word.upper())
    if not names or not names <= set(string.ascii_uppercase):
        return False
    is_consonantal = names <= letters and letters.isdisjoint("AEIOUY")
    is_mistyped = len(word) > 1 and len(fields) > 1 and not names <= set(PHONES)  # "cat K A T"
    return not (is_consonantal or is_mistyped)


def _needs_several_phones(word: str) -> bool:
    """Whether `word` has a vowel and an audible consonant, unlike "awe", "oh", "err" or "sh"."""
    return bool(re.search("[aeiou]", word, re.I) and re.search("[b-df-gj-np-qs-tvz]", word, re.I))


def _read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells: under a header, those of the word and its phones."""
    lines = [_clean_line(line) for line in read_lines(path)]
    if header := _find_header(lines):
        names = [*_select_word_columns(header), *(n for n in PHONE_COLUMNS if n in header.names)]
        table = list(iter_table_rows(path, lines, header))
        if table and _is_total_row(table[-1][1].values()):
            table.pop()
        rows = [(line_number, [row[name] for name in names]) for line_number, row in table]
    else:
        rows = [(line_number, _split_line(line)) for line_number, line in enumerate(lines, 1)]
        _reject_unknown_header(path, rows)
    for line_number, cells in rows:
        if entries := [" ".join(cell.split()) for cell in cells if any(map(str.isalnum, cell))]:
            yield line_number, entries


def _is_total_row(cells: Iterable[str]) -> bool:
    """Whether a row has a spreadsheet's label for a sum, and otherwise only numbers."""
    values = [cell for cell in cells if cell]
    labels = [value.lower().rstrip(":") for value in values if not NUMBER.fullmatch(value)]
    return len(values) > 1 and labels in (["total"], ["grand total"], ["sum"])


def _reject_unknown_header(path: Path, rows: Sequence[tuple[int, list[str]]]) -> None:
    """Raise if a table has a title row or weights, but no known name for its column of words."""
    top_rows = [row for row in rows if any(row[1])][:MAX_HEADER_LINE]
    if len(top_rows) > 2:
        (_, title), *table = top_rows
        is_padded = len(title) > 1 and not any(title[1:])
        if is_padded and all(len(cells) == len(title) and all(cells) for _, cells in table):
            raise InputError(path, f"line {table[0][0]} {UNKNOWN_HEADER_MESSAGE}")
    for (line_number, names), (_, cells) in pairwise(top_rows):
        pairs = zip(names, cells, strict=False)
        if any(name.lower() in OTHER_COLUMNS and NUMBER.fullmatch(cell) for name, cell in pairs):
            raise InputError(path, f"line {line_number} {UNKNOWN_HEADER_MESSAGE}")


def _clean_line(line: str) -> str:
    """Remove a comment, a list marker and invisible characters."""
    line = unicodedata.normalize("NFC", INVISIBLE_CHARACTERS.sub("", line))
    if line.lstrip().startswith(COMMENT_PREFIXES):
        return "\n"
    return LIST_MARKER.sub("", line.lstrip(" "))


def _split_line(line: str) -> list[str]:
    line = line.partition(" # ")[0].rstrip()
    return split_cells(line, detect_delimiter([line], "\t;|"))


def _select_word_columns(header: TableHeader) -> list[str]:
    """Return the column of words, or else all those like `customer name`."""
    exact_names = [name for name in WORD_COLUMNS if name in header.names]
    return exact_names[:1] or [
        name for name in header.names if re.split("[ _]", name)[-1] in WORD_COLUMNS
    ]


def _find_header(lines: Sequence[str]) -> TableHeader | None:
    """Return the header of a table, below any titles. In a plain list, "name" is a word."""
    nonempty_lines = [
        line_number for line_number, line in enumerate(lines, 1) if any(map(str.isalnum, line))
    ]
    for header in iter_header_candidates(lines):
        if not _select_word_columns(header):
            continue
        column_count, is_first = len(header.names), header.line_number == nonempty_lines[0]
        if column_count == 1 and not set(lines[header.line_number - 1]).isdisjoint(DELIMITERS):
            continue  # split on the wrong delimiter
        is_exact = bool(set(header.names) & set(WORD_COLUMNS))
        if is_exact and (is_first or set(header.names) & {*PHONE_COLUMNS, *OTHER_COLUMNS}):
            return header
        body = [
            lines[line_number - 1]
            for line_number in nonempty_lines
            if line_number > header.line_number
        ][:MAX_HEADER_LINE]
        is_below_title = (
            header.line_number - 1 not in nonempty_lines
            and header.line_number in nonempty_lines[: MAX_TITLE_LINES + 1]
        )
        if column_count > 1:
            # Titles are narrower than the table, and a typed list has spaces after its commas.
            titles = (
                lines[line_number - 1]
                for line_number in nonempty_lines
                if line_number < header.line_number
            )
            if any(
                sum(map(bool, split_cells(t, header.delimiter))) >= column_count for t in titles
            ) or (not is_exact and ", " in lines[header.line_number - 1]):
                continue
            complete_row_count = sum(
                len(split_cells(line, header.delimiter)) >= column_count for line in body
            )
            if 2 * complete_row_count > len(body):
                return header
        elif is_exact and body and is_below_title:
            return header
    return None


def _validate_entry(path: Path, line_number: int, entry: str) -> str:
    """Return `entry`, or raise `InputError` if it is too long or has control characters."""
    if len(entry) > MAX_ENTRY_CHARACTERS:
        cause = f"has an entry of over {MAX_ENTRY_CHARACTERS} characters ({len(entry)})"
        raise InputError(path, f"line {line_number} {cause}")
    if not JOINERS.sub("", entry).isprintable():
        raise InputError(path, f"line {line_number} is not plain text; save the file as UTF-8 text")
    return entry


class UserVocabulary(NamedTuple):
    """The user's word lists. They are read before any model, so that an invalid file fails fast."""

    hotwords: list[str]
    lexicon: dict[str, list[list[str]]] | None
    language_model: tuple[list[str], list[Ngrams]] | None

    @classmethod
    def from_options(cls, options: RecognitionOptions) -> UserVocabulary:
        return cls(
            load_hotwords(options),
            read_lexicon(Path(options.lexicon)) if options.lexicon else None,
            read_arpa(Path(options.lm)) if options.lm else None,
        )


def load_hotwords(options: RecognitionOptions) -> list[str]:
    """Return `options.hotwords` with normalized whitespace, reading them if they are a path."""
    source = options.hotwords or []
    hotwords = read_hotwords(Path(source)) if isinstance(source, str | Path) else source
    return [" ".join(hotword.split()) for hotword in hotwords if hotword.strip()]
