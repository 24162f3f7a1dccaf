"""Writes spoken English numbers in digits. The transducer does so only some of the time."""

import re
from collections.abc import Sequence
from functools import cache

lazy from whisper_normalizer.english import EnglishNumberNormalizer

from speechseq.asr.combination import PUNCTUATION, split_ending
from speechseq.asr.postprocessing import TimedWord
from speechseq.text.normalization import DIGIT_NAMES, verbalize_word

NUMBER_WORD = re.compile(
    "|".join([*DIGIT_NAMES, "ten|eleven|twelve|hundred|thousand|[mb]illion"])
    + "|(twen|thir|for|four|fif|six|seven|eigh|nine)(teen|ty)"
)
NUMERAL = re.compile(r"[$£€]?([0-9]+)(\.[0-9]+)?%?")
MAX_NUMBER_WORDS = 16
MAX_PAUSE_FRAMES = 25  # within one number
MIN_DIGIT_SEQUENCE = 3  # "three four days" is not 34


def write_numerals(words: Sequence[TimedWord]) -> list[TimedWord]:
    """Replace each longest run of words that is one unambiguous number. One to ten stay words."""
    result: list[TimedWord] = []
    start = 0
    while start < len(words):
        end, word = start + 1, words[start]
        if _is_number_word(word) and not _continues_number(words, start):
            for candidate_end in range(_find_phrase_end(words, start), start, -1):
                run = words[start:candidate_end]
                numeral = _parse_number(_to_spoken_form(run))
                if numeral and _ends_number(words, candidate_end, numeral):
                    ending = split_ending(run[-1])[1]
                    end, confidence = candidate_end, min(item.confidence for item in run)
                    word = TimedWord(
                        f" {numeral}{ending}", word.start_frame, run[-1].end_frame, confidence
                    )
                    break
        result.append(word)
        start = end
    return result


def _is_number_word(word: TimedWord) -> bool:
    return bool(NUMBER_WORD.fullmatch(_to_spoken_form([word]).partition(" ")[0]))


def _ends_number(words: Sequence[TimedWord], index: int, numeral: str) -> bool:
    """Return whether `numeral` may end before `words[index]`, as in "1.5 million"."""
    has_scale = "." in numeral and _to_spoken_form(words[index : index + 1]).endswith("illion")
    return has_scale or not _continues_number(words, index)


def _continues_number(words: Sequence[TimedWord], index: int) -> bool:
    """Return whether a number runs across the start of `words[index]`; half of one stays words."""
    return any(
        0 <= start < index <= last < _find_phrase_end(words, start)
        and _is_number_word(words[start])
        and _is_number_word(words[last])
        and _to_spoken_form(words[start + 1 : last]) in ("", "point")
        for start, last in [(index - 1, index), (index - 1, index + 1), (index - 2, index)]
    )


def _find_phrase_end(words: Sequence[TimedWord], start: int) -> int:
    end = start + 1
    while (
        end < min(len(words), start + MAX_NUMBER_WORDS)
        and words[end - 1].text[-1].isalpha()
        and words[end].start_frame - words[end - 1].end_frame <= MAX_PAUSE_FRAMES
    ):
        end += 1
    return end


def _to_spoken_form(words: Sequence[TimedWord]) -> str:
    return "".join(word.text for word in words).lower().replace("-", " ").strip(f" {PUNCTUATION}")


def _parse_number(spoken: str) -> str | None:
    """Return the numeral of which `spoken` is a reading, unless it could be two numbers."""
    if not (match := NUMERAL.fullmatch(numeral := _get_normalizer()(spoken))):
        return None
    digits, words = match[1], spoken.split()
    if spoken not in verbalize_word(numeral) or (
        numeral == digits and len(words) == 1 and int(digits) <= 10
    ):
        return None
    is_usual_reading = spoken.startswith(verbalize_word(digits)[0])
    is_digit_sequence = len(words) >= MIN_DIGIT_SEQUENCE and {*words} <= {*DIGIT_NAMES, "oh"}
    has_scale = not {"hundred", "thousand"}.isdisjoint(words)
    return (
        numeral
        if (is_usual_reading or is_digit_sequence or has_scale) and "illion" not in spoken
        else None
    )


@cache
def _get_normalizer() -> EnglishNumberNormalizer:
    return EnglishNumberNormalizer()
