"""Combines two systems' words for the same speech, by voting where they differ (Fiscus, 1997)."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

from speechseq.asr.postprocessing import TimedWord
from speechseq.text.normalization import ends_sentence

# Takes the primary and the alternative words of one difference, and returns True to replace.
type Vote = Callable[[Sequence[TimedWord], Sequence[TimedWord]], bool]

PUNCTUATION = ",.;:?!"
# These lose their capital when a word is inserted before them. Any other word may be a name.
FUNCTION_WORDS = frozenset("A And But He It My She So That The There They This We You".split())
FIRST_PERSON = re.compile(r"(?<= )i(?='|$)")


def combine_words(
    primary: Sequence[TimedWord], alternative: Sequence[TimedWord], vote: Vote
) -> list[TimedWord]:
    """Return `primary` with each difference that `vote` accepts taken from `alternative`.

    The sentence punctuation and the capitals of `primary` are retained.
    """
    words = list(primary)
    for old, new in reversed(list(find_differences(primary, alternative))):
        if vote(primary[old], alternative[new]):
            _replace_words(words, old, alternative[new])
    return words


def find_differences(
    primary: Sequence[TimedWord], alternative: Sequence[TimedWord]
) -> Iterator[tuple[slice, slice]]:
    """Yield the slices between matching words. Case, punctuation and spacing do not count."""
    keys, other_keys = ([_fold_word(word) for word in words] for words in (primary, alternative))
    blocks = Levenshtein.opcodes(keys, other_keys).as_matching_blocks()
    for (i, j, size), (next_i, next_j, _) in pairwise([(0, 0, 0), *map(tuple, blocks)]):
        old, new = slice(i + size, next_i), slice(j + size, next_j)
        if "".join(keys[old]) != "".join(other_keys[new]):
            yield old, new


def _replace_words(words: list[TimedWord], old: slice, added: Sequence[TimedWord]) -> None:
    """Replace `words[old]` in place, and move its capital and its final punctuation."""
    start, end, removed = old.start, old.start + len(added), words[old]
    starts_sentence = start == 0 or ends_sentence(words[start - 1].text.strip())
    ending = split_ending(removed[-1])[1] if removed else ""
    if not removed and words and start == len(words):  # the last sentence continues
        ending, starts_sentence = split_ending(words[-1])[1], False
        words[-1] = _set_ending(words[-1], "")
    elif not removed and starts_sentence and words and words[start].text.strip() in FUNCTION_WORDS:
        words[start] = words[start]._replace(text=words[start].text.lower())
    words[old] = [word._replace(text=FIRST_PERSON.sub("I", word.text)) for word in added]
    if added or (ending and not starts_sentence):
        words[end - 1] = _set_ending(words[end - 1], ending)
    is_name = added and removed and re.match(r" [A-Z][a-z]", removed[0].text)
    if (starts_sentence or is_name) and start < len(words):
        text = re.sub(r"\w", lambda match: match[0].upper(), words[start].text, count=1)
        words[start] = words[start]._replace(text=text)


def split_ending(word: TimedWord) -> tuple[str, str]:
    stem = word.text.rstrip(PUNCTUATION)
    return stem, word.text[len(stem) :]


def _set_ending(word: TimedWord, ending: str) -> TimedWord:
    return word._replace(text=split_ending(word)[0] + ending)


def _fold_word(word: TimedWord) -> str:
    return "".join(filter(str.isalnum, word.text.casefold()))
