"""Simplified and Traditional Chinese, through OpenCC, which is imported only for Han text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice, pairwise, product
from typing import Literal

lazy from opencc import OpenCC

type ChineseScript = Literal["Hans", "Hant", "Hant-HK"]

CHINESE_LANGUAGES = ("zh", "yue")
HAN_CHARACTER = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
COMMON_HAN_CODE_POINTS = range(0x4E00, 0xA000)
# Taiwan's character forms are the usual ones; OpenCC's plain "s2t" writes rare variants.
TRADITIONAL_CONFIGS: dict[ChineseScript, str] = {"Hant": "s2tw", "Hant-HK": "s2hk"}
MAX_MIXED_SPELLINGS = 512


def parse_chinese_script(language_tag: str) -> ChineseScript | None:
    """Return the script that a lower-case BCP 47 tag names or, by its region, implies."""
    language, *subtags = language_tag.split("-")
    if language not in CHINESE_LANGUAGES:
        return None
    if "hans" in subtags:
        return "Hans"
    if {"hk", "mo"}.intersection(subtags):
        return "Hant-HK"
    if {"hant", "tw"}.intersection(subtags):
        return "Hant"
    return "Hans" if {"cn", "sg", "my"}.intersection(subtags) else None


def convert_script(text: str, script: ChineseScript) -> str:
    """Convert `text`, which may mix both scripts, to `script`, one character for one."""
    if not HAN_CHARACTER.search(text):
        return text
    simplified = _run_converter(text, "t2s")
    if script == "Hans":
        # Only "tw2s" knows Taiwan's forms, and it expects text that is all Traditional.
        return text if simplified == text else _run_converter(_run_converter(text, "s2t"), "tw2s")
    # OpenCC's phrases, which decide between 發 and 髮 for 发, are keyed by Simplified text.
    # A character that was already Traditional is kept.
    traditional = _run_converter(simplified, TRADITIONAL_CONFIGS[script])
    return "".join(
        converted if original == intermediate else original
        for original, intermediate, converted in zip(text, simplified, traditional, strict=True)
    )


def convert_words(words: Sequence[str], script: ChineseScript) -> list[str]:
    """Convert consecutive `words` as one text, since a character's form depends on its context."""
    text = convert_script("".join(words), script)
    return [text[start:end] for start, end in pairwise(accumulate(map(len, words), initial=0))]


def generate_spellings(terms: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield `terms`, then their spellings in each script, then those that mix the scripts.

    Each Han character is a term of its own. A spelling may be yielded more than once.
    """
    yield terms
    if any(map(HAN_CHARACTER.match, terms)):
        for script in ("Hans", *TRADITIONAL_CONFIGS):
            yield tuple(convert_words(terms, script))
        yield from islice(product(*map(_find_variants, terms)), MAX_MIXED_SPELLINGS)


def _find_variants(term: str) -> list[str]:
    """Return `term` and its forms in the other script, and in Taiwan and Hong Kong."""
    if not HAN_CHARACTER.match(term):
        return [term]
    forms = [term, _run_converter(term, "tw2t"), _run_converter(term, "hk2t")]
    forms += _build_traditional_table().get(term, [])
    variants = [
        _run_converter(form, config) for form in forms for config in ("t2s", "t2tw", "t2hk")
    ]
    return list(dict.fromkeys(forms + variants))


@cache
def _build_traditional_table() -> dict[str, list[str]]:
    """Map each Simplified character to all its Traditional forms; a conversion gives only one."""
    characters = list(map(chr, COMMON_HAN_CODE_POINTS))
    converted = _load_converter("t2s").convert(" ".join(characters)).split(" ")
    table = defaultdict(list)
    for character, simplified in zip(characters, converted, strict=True):
        if simplified != character:
            table[simplified].append(character)
    return dict(table)


def _run_converter(text: str, config: str) -> str:
    """The configurations used here map characters one to one, and translate no vocabulary."""
    return _load_converter(config).convert(text)


@cache
def _load_converter(config: str) -> OpenCC:
    # The optional dictionaries give characters that most fonts lack.
    return OpenCC(config, include_tofu_risk_dictionaries=False)
