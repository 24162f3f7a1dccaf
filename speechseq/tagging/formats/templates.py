"""Parse sentence templates and value lists. docs/tagging.md describes the syntax."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path

from speechseq.errors import InputError
from speechseq.filesystem.text_files import read_lines
from speechseq.formats.delimited import detect_delimiter
from speechseq.tagging.checkpoint import NO_LABEL
from speechseq.tagging.examples import NO_LABEL_NAME, normalize_name
from speechseq.tagging.grammar import (
    Choice,
    Grammar,
    Node,
    Reference,
    Template,
    normalize_list_name,
)
from speechseq.tagging.tokenization import to_spoken_words

BUILT_IN_LISTS = resources.files("speechseq.tagging") / "lists.txt"
MAX_NESTING, MAX_LINE_CHARACTERS = 10, 1_000_000
HEADING_PATTERN = re.compile(
    r"\[([^][{}|]+)\]:?|#?\s*(?:label|intent)\s*[:=]\s*(.+)", re.IGNORECASE
)
LIST_PATTERN = re.compile(r"((?:\{[\w .-]+\}|[\w\s,.-]){1,300})[:=](.*)")
REFERENCE_PATTERN = re.compile(r"\{([^{}]*)\}")
BULLET_PATTERN = re.compile(r"^[-*\u2022]\s+")
COMMENT_PATTERN = re.compile(r"\s#\s(?!\d).*")  # does not match "Plan # 2"
QUOTED_PATTERN = re.compile(
    r"""(?<![^,;\t[]) *(?:"((?:[^"]|""){0,999})"|'([^']{0,999})'|\u201c([^\u201d]{0,999})\u201d)"""
    r"(?= *(?:[],;\t#]|$))"
)
THOUSANDS_PATTERN = re.compile(r"(?<!\d)(?<!\d,)[$£€]?\d{1,3}(,\d{3})+(?!\d|,\d)")
LITERAL_PLACEHOLDER = "\0"  # replaces a quoted value during parsing
COMMA_PLACEHOLDER = "\1"  # replaces a thousands separator
CLOSING_BRACKETS = {"(": ")", "[": "]"}
type ValueLists = dict[str, list[Choice]]


def has_templates(lines: Sequence[str]) -> bool:
    """Return whether any line has a `{slot}` reference or is a label heading."""
    return any(
        REFERENCE_PATTERN.search(line) or HEADING_PATTERN.fullmatch(line)
        for line in map(str.strip, lines)
        if not line.startswith("#")
    )


def references_defined_list(lines: Sequence[str]) -> bool:
    """Return whether `lines` reference a list that they define, which a table does not."""
    matches = (
        LIST_PATTERN.fullmatch(BULLET_PATTERN.sub("", line.strip()))
        for line in lines
        if "{" not in line
    )
    defined_names = (
        normalize_list_name(name) for match in matches if match for name in match[1].split(",")
    )
    return bool(
        referenced_names := _find_referenced_lists(lines)
    ) and not referenced_names.isdisjoint(defined_names)


def _find_referenced_lists(lines: Iterable[str]) -> set[str]:
    """Return the normalized names of the lists that `lines` reference."""
    content_lines = (line for line in lines if not line.lstrip().startswith("#"))
    return {
        normalize_list_name(reference.split(":")[-1])
        for line in content_lines
        for reference in REFERENCE_PATTERN.findall(line)
    }


def read_templates(path: Path, values_path: Path | None = None) -> Grammar:
    """Parse a template file. Lists in `values_path` override those with the same names."""
    templates, lists, value_files = _parse_file(path)
    if not templates:
        raise InputError(path, "has no templates, such as: a {size} {drink} please")
    with resources.as_file(BUILT_IN_LISTS) as built_in_path:
        all_lists = _parse_file(built_in_path, is_library=True)[1]
    built_in_names = set(all_lists)
    for overrides in [
        *map(_read_values, value_files),
        lists,
        *map(_read_values, [values_path] if values_path else []),
    ]:
        all_lists |= overrides
        built_in_names -= set(overrides)
    try:
        return Grammar(templates, all_lists, built_in_names)
    except ValueError as error:
        raise InputError(path, str(error)) from error


def _read_values(path: Path) -> ValueLists:
    if path.suffix.lower() != ".json":
        templates, lists, _ = _parse_file(path, is_library=True)
        if templates or not lists:
            raise InputError(path, "must be JSON, or have only lines like: size: small, large")
        return lists
    try:
        # Keep numbers as strings, in their original spelling.
        fields = json.loads("".join(read_lines(path)), parse_int=str, parse_float=str)
        if not all(isinstance(v, list) and {*map(type, v)} == {str} for v in fields.values()):
            raise ValueError("each value must be a list of strings")
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(path, f'is not JSON like {{"size": ["small"]}} ({error})') from error
    return {
        normalize_list_name(name): [Choice([[value]]) for value in values if to_spoken_words(value)]
        for name, values in fields.items()
    }


def _parse_file(
    path: Path, *, is_library: bool = False
) -> tuple[list[Template], ValueLists, list[Path]]:
    """Return the templates, the lists and the paths in `values:` lines.

    A list that no template references is an error, unless `is_library`.
    """
    lines = [(n, line.rstrip()) for n, line in enumerate(read_lines(path, MAX_LINE_CHARACTERS), 1)]
    referenced_names = _find_referenced_lists(line for _, line in lines)
    templates: list[Template] = []
    lists: ValueLists = {}
    value_files, label, spellings = [], path.stem, {NO_LABEL_NAME: NO_LABEL}
    list_names: list[str] = []  # of the current list, to which the next lines may add values
    list_indent = 0  # the indentation of that list
    is_continued = False  # it continues on the next line even without further indentation
    has_empty_head = False  # its first line has no values
    for line_number, raw_line in lines:
        line = BULLET_PATTERN.sub("", raw_line.strip())
        indent = len(raw_line.removesuffix(line).expandtabs())
        list_match = LIST_PATTERN.fullmatch(line)
        head_names = (
            [normalize_list_name(name) for name in list_match[1].split(",")] if list_match else []
        )
        is_list = list_match and (
            referenced_names.issuperset(head_names)
            or re.fullmatch(r"[\w-]+(,\s*[\w-]+)*\s*", list_match[1])
        )
        try:
            if heading := HEADING_PATTERN.fullmatch(line):
                label, list_names = (heading[1] or heading[2]).strip(), []
                label = spellings.setdefault(normalize_name(label), label)
            elif not any(map(str.isalnum, line)) or line.startswith("#"):
                list_names = list_names if line or not all(map(lists.get, list_names)) else []
            elif list_match and head_names == ["values"] and "values" not in referenced_names:
                value_files.append(
                    path.parent / list_match[2].strip().strip('"').replace("\\", "/")
                )
            elif list_match and is_list:
                if referenced_names.isdisjoint(head_names) and not is_library:
                    raise ValueError(
                        f"is a list that no template uses as {{{list_match[1].strip()}}}; in a "
                        f"sentence, omit the {line[len(list_match[1])]!r}; start a comment with #"
                    )
                _add_values(lists, head_names, list_match[2])
                list_names, list_indent, has_empty_head = (
                    head_names,
                    indent,
                    not COMMENT_PATTERN.sub("", list_match[2]).strip(),
                )
                is_continued = has_empty_head or line.endswith(",")
            elif (
                list_names
                and (is_continued or indent > list_indent)
                and _find_referenced_lists([line]).isdisjoint(list_names)
            ):
                _add_values(lists, list_names, line)
                is_continued = indent <= list_indent and (has_empty_head or line.endswith(","))
            else:
                list_names = []
                templates.append(
                    Template(_parse_choice(COMMENT_PATTERN.sub("", line)), label, line_number)
                )
        except ValueError as error:
            raise InputError(path, f"line {line_number} {error}") from error
    return templates, lists, value_files


def _add_values(lists: ValueLists, names: list[str], line: str) -> None:
    """Parse the values in `line` and append them to each list in `names`."""
    line = line.strip()
    literals = ("".join(groups).replace('""', '"') for groups in QUOTED_PATTERN.findall(line))
    line = COMMENT_PATTERN.sub("", QUOTED_PATTERN.sub(" " + LITERAL_PLACEHOLDER, line)).strip()
    line = line[1:-1] if re.fullmatch(r"\[[^][]*\]", line) else line
    delimiter = detect_delimiter([line], "\t;")
    if delimiter == ",":
        is_spaced = ", " in line
        line = THOUSANDS_PATTERN.sub(lambda match: _escape_thousands(match[0], is_spaced), line)
    options: list[list[Node]] = []
    for cell in map(str.strip, line.split(delimiter)):
        if LITERAL_PLACEHOLDER in cell and cell != LITERAL_PLACEHOLDER:
            raise ValueError("has quotation marks around a part of a value")
        options += (
            [[next(literals)]]
            if cell == LITERAL_PLACEHOLDER
            else _parse_choice(cell.replace(COMMA_PLACEHOLDER, ",")).options
        )
    values = [
        Choice([option])
        for option in options
        if any(not isinstance(node, str) or to_spoken_words(node) for node in option)
    ]
    for name in names:
        lists.setdefault(name, []).extend(values)


def _escape_thousands(text: str, is_spaced: bool) -> str:
    """Protect thousands separators from being split as delimiters.

    Unless `is_spaced` (the line has ", "), 100,200 is two values, and 1,000 or $1,200 is one.
    """
    if is_spaced or not text[0].isdigit() or ",000" in text:
        return text.replace(",", COMMA_PLACEHOLDER)
    if text[1] == ",":
        raise ValueError(f"has {text}: quote it if it is one value, or put a space after the comma")
    return text


def _parse_choice(text: str) -> Choice:
    return _parse_until(iter(re.findall(r"\{[^{}]*\}|[][(){}|]|[^][(){}|]+", text)), "", 0)


def _parse_until(lexemes: Iterator[str], closing_bracket: str, depth: int) -> Choice:
    """Parse alternatives by recursive descent, up to `closing_bracket` or the end of the line."""
    if depth > MAX_NESTING:
        raise ValueError(f"has brackets nested more than {MAX_NESTING} deep")
    options: list[list[Node]] = [[]]
    for lexeme in lexemes:
        if lexeme == closing_bracket:
            texts = [node for node in options[0] if isinstance(node, str)]
            if closing_bracket == ")" and options == [texts]:  # literal parentheses, as in 401(k)
                return Choice([[f"({''.join(texts)})"]])
            return Choice(options, is_optional=closing_bracket == "]")
        if lexeme in CLOSING_BRACKETS:
            options[-1].append(_parse_until(lexemes, CLOSING_BRACKETS[lexeme], depth + 1))
        elif lexeme == "|":
            options.append([])
        elif lexeme in ")]{}":
            raise ValueError(f"has an unmatched {lexeme}")
        elif lexeme.startswith("{"):
            slot, _, list_name = map(str.strip, lexeme[1:-1].partition(":"))
            if not normalize_list_name(slot):
                raise ValueError("has braces without a name")
            options[-1].append(
                Reference("_".join(slot.split()), normalize_list_name(list_name or slot))
            )
        else:
            options[-1].append(lexeme)
    if closing_bracket:
        raise ValueError(f"has no closing {closing_bracket}")
    return Choice(options)
