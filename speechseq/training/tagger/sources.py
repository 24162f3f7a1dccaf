"""Read a tagger's training file, detecting CoNLL, a table or templates by its content."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from speechseq.errors import InputError, OptionError
from speechseq.filesystem.text_files import read_lines
from speechseq.tagging.checkpoint import NO_LABEL
from speechseq.tagging.examples import NO_LABEL_NAME, LabeledSentence, Phrase, normalize_name
from speechseq.tagging.formats.conll import TAG_PATTERN, is_conll, read_conll
from speechseq.tagging.formats.tables import TextTableHeader, find_header, read_rows
from speechseq.tagging.formats.templates import (
    REFERENCE_PATTERN,
    has_templates,
    read_templates,
    references_defined_list,
)
from speechseq.tagging.grammar import Grammar
from speechseq.tagging.tokenization import to_spoken_words

MAX_BYTES = 50_000_000


def read_training_file(path: Path, values_path: Path | None) -> Grammar | list[LabeledSentence]:
    """Return a grammar for a template file, or the sentences of a CoNLL file or a table."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(path, f"is over {MAX_BYTES // 10**6} MB")
    lines = list(read_lines(path))
    header = find_header(lines)
    if header and _is_template_line(header, lines):
        return read_templates(path, values_path)
    if header and header.label_column is not None and not _is_conll_header(header, lines):
        rows = list(read_rows(path, lines, header))
        if unlabeled := next((row for row in rows if not row.label), None):
            raise InputError(path, f"line {unlabeled.line} has a text but no label")
        if {"O", "B-"} <= {row.label[:2] for row in rows if TAG_PATTERN.fullmatch(row.label)}:
            raise InputError(path, "has tags for labels; give each word a row, with its tag last")
        examples = [
            LabeledSentence.from_phrases([Phrase(to_spoken_words(row.text))], row.label)
            for row in rows
        ]
    elif is_conll(lines):
        examples = [sentence.to_labeled_sentence() for sentence in read_conll(path, lines)]
    elif has_templates(lines) and not header:
        return read_templates(path, values_path)
    else:
        raise InputError(
            path,
            "is neither CoNLL, nor a table whose header has the columns text and label, nor "
            "templates such as: a {size} {drink} please",
        )
    if values_path:
        raise OptionError("--values requires a template file as the training data")
    return unify_name_spellings([], [example for example in examples if example.phrases])


def _is_template_line(header: TextTableHeader, lines: Sequence[str]) -> bool:
    """Return whether `header` is really a template line, such as `how: email, text, phone`.

    Above a header with a label column, a line such as [draft] is a title, not a label heading.
    """
    preceding_lines = lines[: header.line_number]
    is_title = header.label_column is not None and not any(
        map(REFERENCE_PATTERN.search, preceding_lines)
    )
    return (has_templates(preceding_lines) and not is_title) or references_defined_list(lines)


def _is_conll_header(header: TextTableHeader, lines: Sequence[str]) -> bool:
    """Return whether the rows are tagged words, not sentences with tag-like labels ("e-mail")."""
    rows = [
        line.split(header.delimiter) for line in lines[header.line_number :][:500] if line.strip()
    ]
    single_word_count = sum(
        len(cell.split()) == 1 for row in rows for cell in row[header.text_column :][:1]
    )
    return is_conll(lines) and (
        2 * single_word_count > len(rows) or not {"word", "token"}.isdisjoint(header.names)
    )


def unify_name_spellings(
    reference_examples: Sequence[LabeledSentence], examples: Sequence[LabeledSentence]
) -> list[LabeledSentence]:
    """Give each label and slot of `examples` one spelling, preferring `reference_examples`."""
    groups = reference_examples, examples
    labels = _choose_spellings([e.label for e in group] for group in groups) | {
        NO_LABEL_NAME: NO_LABEL
    }
    slots = _choose_spellings([p.slot for e in group for p in e.phrases] for group in groups)
    return [
        LabeledSentence(
            tuple(Phrase(words, slot and slots[normalize_name(slot)]) for words, slot in phrases),
            label and labels[normalize_name(label)],
        )
        for phrases, label in examples
    ]


def _choose_spellings(groups: Iterable[list[str | None]]) -> dict[str, str]:
    """Map each normalized name to its most frequent spelling in the first group that has it."""
    spellings: dict[str, str] = {}
    for names in groups:
        for name, _ in Counter(filter(None, names)).most_common():
            spellings.setdefault(normalize_name(name), name)
    return spellings
