r"""Praat's backslash trigraphs: a label `\ng` is displayed as the letter eng.

`praat_trigraphs.tsv` has the code points that `backslashTrigraphsToUnicode$` of Praat 6.3 returns
for each trigraph, except where a backslash, a character and a space stand for that character.
"""

import re
from functools import cache
from pathlib import Path


def decode_trigraphs(label: str) -> str:
    """Return `label` as Praat displays it. Other backslashes stay."""
    return _compile_pattern().sub(lambda match: _load_table()[match[0]], label)


def encode_trigraphs(label: str, *, latin1: bool = False) -> str:
    """Escape each backslash that would start a trigraph.

    With `latin1`, also write the characters outside Latin-1 as trigraphs, where Praat has one.
    """
    escaped = _compile_pattern().sub(lambda match: rf"\bs{match[0][1:]}", label)
    if not latin1:
        return escaped
    trigraphs = {text: trigraph for trigraph, text in _load_table().items() if text > "\xff"}
    return "".join(trigraphs.get(character, character) for character in escaped)


@cache
def _compile_pattern() -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, _load_table())))


@cache
def _load_table() -> dict[str, str]:
    table = {f"\\{chr(code)} ": chr(code) for code in range(0x21, 0x7F) if chr(code) != "\\"}
    for line in Path(__file__).with_suffix(".tsv").read_text("ascii").splitlines():
        trigraph, code_points = line.split("\t")
        table[trigraph] = "".join(chr(int(code, 16)) for code in code_points.split())
    return table
