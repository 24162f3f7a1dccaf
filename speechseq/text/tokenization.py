"""Search terms: tokens without case or punctuation, with numbers in their spoken form."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice, product

lazy from num2words import num2words
lazy from whisper_normalizer.english import EnglishNumberNormalizer

from speechseq.text.characters import fold_text, scan_spans
from speechseq.text.chinese import generate_spellings
from speechseq.text.normalization import ABBREVIATIONS, verbalize_word

MAX_FORMS = 48
UNKNOWN_LANGUAGE = "und"  # for a transcript without a language; numbers are verbalized in English
UNREAD_LANGUAGES = ("am",)  # num2words hangs on some numbers in these
# Accents, tone marks and tone letters, and the vowel points that Hebrew and Arabic mostly omit.
MARK = "[\u02e5-\u02e9\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u1ab0-\u1aff\u1dc0-\u1dff]"
OPTIONAL_MARK = re.compile(MARK)
DELETED_CHARACTERS = re.compile("(?<=n)['\u2019](?=t\\b)|[\u00ad\u200c\u200d\u2060]")
# On the classes of `scan_spans`. Tone letters count as marks.
MARK_CLASSES = "m\u02e5-\u02e9"
TERM_PATTERN = re.compile(f"[a0][a0{MARK_CLASSES}]*|U[{MARK_CLASSES}]*|[{MARK_CLASSES}]+")
# Digits inside a word, as in the gloss "1SG", are not verbalized.
NON_STANDARD_WORD = re.compile(
    rf"(?<!\w)([$£€]?[0-9]+(?:[.,:][0-9]+)*(?:st|nd|rd|th|'?s|%)?|&|{'|'.join(ABBREVIATIONS)})"
    rf"(?!\w|{MARK})",
    re.IGNORECASE,
)


def extract_terms(text: str, language: str) -> list[str]:
    """Return the terms that the index stores for `text`, using its most likely spoken form."""
    return _split_terms(" ".join(forms[0] for forms in _verbalize_parts(text, language)))


def expand_query(phrase: str, languages: Iterable[str]) -> list[tuple[str, ...]]:
    """Return the term sequences that can represent `phrase` in a transcript in `languages`."""
    variants = [(phrase, language) for language in sorted({*languages, UNKNOWN_LANGUAGE, ""})]
    if re.search("hundred|thousand|nineteen", phrase, re.IGNORECASE):  # has several spoken forms
        variants.append(
            (EnglishNumberNormalizer()(" ".join(_split_terms(phrase))), UNKNOWN_LANGUAGE)
        )
    spoken_forms = (
        spoken_form
        for variant in variants
        for spoken_form in islice(product(*_verbalize_parts(*variant)), MAX_FORMS)
    )
    forms = filter(
        None,
        dict.fromkeys(tuple(_split_terms(" ".join(spoken_form))) for spoken_form in spoken_forms),
    )
    # The index stores terms as they are written, so the query has both Chinese scripts.
    return list(dict.fromkeys(spelling for form in forms for spelling in generate_spellings(form)))


def strip_diacritics(term: str) -> str:
    return OPTIONAL_MARK.sub("", term)


def matches_term(query_term: str, term: str) -> bool:
    """Return whether `term` equals `query_term`, apart from additional diacritics in `term`."""
    return query_term == term or bool(_compile_term_pattern(query_term).fullmatch(term))


@lru_cache(maxsize=1000)
def _compile_term_pattern(query_term: str) -> re.Pattern[str]:
    return re.compile("".join(f"{re.escape(character)}{MARK}*" for character in query_term))


def _verbalize_parts(text: str, language: str) -> list[tuple[str, ...]]:
    """Split `text` at non-standard words, and return each part's spoken forms, best first."""
    parts = NON_STANDARD_WORD.split(text)
    return [
        _verbalize_part(part, language) if index % 2 else (part,)
        for index, part in enumerate(parts)
    ]


def _verbalize_part(part: str, language: str) -> tuple[str, ...]:
    if language in ("en", UNKNOWN_LANGUAGE):
        return verbalize_word(part)
    if re.fullmatch("[0-9]{1,12}", part) and language not in ("", *UNREAD_LANGUAGES):
        with suppress(Exception):  # num2words raises various types, by language
            return (num2words(int(part), lang=language),)
    return (part,)


def _split_terms(text: str) -> list[str]:
    """Return folded NFD terms. In an unspaced script, each character and its marks is a term."""
    folded = unicodedata.normalize(
        "NFD", DELETED_CHARACTERS.sub("", fold_text(text)).replace("\u0131", "i")
    )
    terms: list[str] = []
    for start, end in scan_spans(folded, TERM_PATTERN):
        if folded[start].isalnum():
            terms.append(folded[start:end])
        elif terms:  # marks after a separator
            terms[-1] += folded[start:end]
    return terms
