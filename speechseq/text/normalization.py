"""Verbalization of English text in the acoustic model's letters, and sentence splitting."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, pairwise, product

lazy from num2words import num2words

from speechseq.core.transcript import Word

LONG_PAUSE_S = 1.2  # a longer pause ends a segment, even within a sentence
MAX_READINGS = 24
MAX_CARDINAL_DIGITS = 12
DIGIT_NAMES = "zero one two three four five six seven eight nine".split()
ABBREVIATIONS = {
    "mr": ["mister"],
    "mrs": ["missus"],
    "ms": ["miss"],
    "dr": ["doctor", "drive"],
    "st": ["saint", "street"],
    "prof": ["professor"],
    "jr": ["junior"],
    "sr": ["senior"],
    "mt": ["mount"],
    "vs": ["versus"],
    "etc": ["et cetera"],
    "ok": ["okay"],
    "km": ["kilometers"],
    "cm": ["centimeters"],
    "mm": ["millimeters", "mm"],
    "kg": ["kilograms"],
    "mg": ["milligrams"],
    "mph": ["miles per hour"],
}
SIGNS = {
    "%": ["percent"],
    "&": ["and"],
    "+": ["plus"],
    "=": ["equals"],
    "@": ["at"],
    "°": ["degrees"],
    "/": ["", "slash"],
    ".": ["", "dot"],
}
CURRENCIES = {"$": ("dollar", "cents"), "£": ("pound", "pence"), "€": ("euro", "cents")}
LIGATURES = str.maketrans(
    {"\u2019": "'", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "\u0131": "i"}
)
TITLES = ("mr", "mrs", "ms", "dr", "st", "prof", "mt", "vs")
INITIALS = re.compile(r"[A-HJ-Z]\.|(\w\.){2,}")
SENTENCE_ENDS = tuple(".?!\u2026\u3002\uff01\uff1f\u061f\u06d4\u0964")
TOKEN_PATTERN = re.compile(
    r"(?P<currency>[$£€])?(?P<integer>[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)"
    r"(?:(?P<separator>[.:])(?P<fraction>[0-9]+))?(?P<suffix>(?:st|nd|rd|th|'?s)\b)?"
    r"|(?P<letters>[a-z]+(?:'[a-z]+)*)|(?P<sign>[%&+=@°/]|\.(?=[a-z]{2}))"
)


@lru_cache(maxsize=20_000)
def verbalize_word(word: str) -> tuple[str, ...]:
    """Return the spoken forms of `word`, most likely first.

    "1984" gives "nineteen eighty four" and others. "..." gives only the empty string.
    """
    normalized = unicodedata.normalize("NFKD", word.lower().translate(LIGATURES))
    normalized = "".join(letter for letter in normalized if not unicodedata.combining(letter))
    token_forms = [_verbalize_token(match) for match in TOKEN_PATTERN.finditer(normalized)]
    spoken_forms = (
        " ".join(" ".join(form).split()) for form in islice(product(*token_forms), MAX_READINGS)
    )
    return tuple(dict.fromkeys(spoken_forms))


def verbalize_text(text: str) -> list[str]:
    """Return the words of the most likely spoken form of `text`."""
    return [spoken_word for word in text.split() for spoken_word in verbalize_word(word)[0].split()]


def ends_sentence(word: str) -> bool:
    """Return whether `word` ends in terminal punctuation, and is not a title or an initial."""
    stripped = word.rstrip("\"')]\u2019\u201d\u00bb\u300d")
    is_abbreviation = stripped[:-1].lower() in TITLES or INITIALS.fullmatch(stripped)
    return stripped.endswith(SENTENCE_ENDS) and not is_abbreviation


def _verbalize_token(match: re.Match[str]) -> list[str]:
    """Return the spoken forms of one match of `TOKEN_PATTERN`."""
    if match["letters"]:
        return ABBREVIATIONS.get(match["letters"], [match["letters"]])
    if match["sign"]:
        return SIGNS[match["sign"]]
    integer = match["integer"].replace(",", "")
    fraction = match["fraction"]
    suffix = match["suffix"]
    forms = _verbalize_integer(integer)
    if match["currency"]:
        unit, subunit = CURRENCIES[match["currency"]]
        if integer != "1":
            unit += "s"
        subunit_amount = _verbalize_integer(fraction)[0] if fraction and fraction.strip("0") else ""
        tails = (
            [f"{unit} {subunit_amount}", subunit_amount, f"{unit} and {subunit_amount} {subunit}"]
            if subunit_amount
            else [unit, ""]
        )
        tails += [f"point {_verbalize_digits(fraction)[0]}"] if fraction else []
        return [f"{form} {tail}" for tail in tails for form in forms]
    if fraction:
        minutes = (
            _verbalize_digit_pair(fraction, "o'clock")
            if len(fraction) == 2
            else _verbalize_integer(fraction)[0]
        )
        tails = [*(f"point {digits}" for digits in _verbalize_digits(fraction)), minutes, ""]
        tails = [minutes, ""] if match["separator"] == ":" else tails
        return [f"{form} {tail}" for tail in tails for form in forms]
    if suffix and suffix.endswith("s"):
        return [re.sub("y$", "ie", form) + "s" for form in forms]
    if len(integer) > MAX_CARDINAL_DIGITS:
        return forms
    ordinal = _spell_number(integer, "ordinal")
    if suffix:
        return [ordinal]
    return [*forms, ordinal] if len(integer) < 3 else forms  # as in "May 5"


def _verbalize_integer(digits: str) -> list[str]:
    if len(digits) > MAX_CARDINAL_DIGITS or (digits[0] == "0" and len(digits) > 1):
        return _verbalize_digits(digits)
    cardinal = _spell_number(digits)
    forms = [
        cardinal.replace(" and ", " "),
        cardinal,
        re.sub("^one (?=hun|tho|mil)", "a ", cardinal),
    ]
    if len(digits) in (3, 4):
        year_form = f"{_spell_number(digits[:-2])} {_verbalize_digit_pair(digits[-2:], 'hundred')}"
        is_year = 1100 <= int(digits) < 2000 or 2010 <= int(digits) < 2100
        forms.insert(0 if is_year else len(forms), year_form)
    return list(dict.fromkeys([*forms, *_verbalize_digits(digits)]))


def _verbalize_digit_pair(digits: str, zero_form: str) -> str:
    """Verbalize the last two digits of a year or a time. "00" gives `zero_form`."""
    if digits == "00":
        return zero_form
    return f"oh {_spell_number(digits)}" if digits[0] == "0" else _spell_number(digits)


def _verbalize_digits(digits: str) -> list[str]:
    spoken = " ".join(DIGIT_NAMES[int(digit)] for digit in digits)
    return list(dict.fromkeys([spoken, spoken.replace("zero", "oh")]))


def _spell_number(digits: str, number_type: str = "cardinal") -> str:
    return " ".join(re.findall("[a-z]+", num2words(int(digits), to=number_type)))


def find_sentence_ranges(words: Sequence[Word], pause_s: float) -> list[tuple[int, int]]:
    """Return (start, end) word indices, split at sentence ends and pauses over `pause_s`."""
    boundaries = [
        index
        for index, (previous, word) in enumerate(pairwise(words), 1)
        if word.start - previous.end > pause_s
        or (ends_sentence(previous.word) and not word.word[0].islower())
    ]
    return list(pairwise([0, *boundaries, len(words)])) if words else []
