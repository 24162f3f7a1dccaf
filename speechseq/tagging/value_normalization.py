"""Map slot values to their listed spelling, and correct recognition errors in them.

"12 oz." becomes "twelve ounce" and, at low confidence, "dark rose" becomes "dark roast".
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extract

from speechseq.core.transcript import Word
from speechseq.tagging.tokenization import Token, to_spoken_words
from speechseq.tagging.turns import TokenizedTurn
from speechseq.text.normalization import DIGIT_NAMES
lazy from speechseq.lm.sphinx import locate_english_model, read_dictionary

CONFIDENCE_THRESHOLD = 0.5  # only words with a lower recognition confidence are corrected
# Minimum similarities to a listed value, tuned on synthetic speech in noise.
MIN_SIMILARITY, MIN_SINGLE_WORD_SIMILARITY = 0.5, 0.6
MIN_PHRASE_SIMILARITY = 0.7  # over all phones, for a phrase outside any decoded slot
MAX_PHRASE_WORDS = 8
MIN_RESPACED_LETTERS = 6  # "am I" is not "Ami"
MIN_LETTERS = 3  # "plan B" is not "plan D"
NUMBER_PREFIXES = (*DIGIT_NAMES, "ten", "eleven", "twelve", "twenty", "thir", "forty", "fif")
type WordSequence = Sequence[str]


class ValueNormalizer:
    """Matches words to a list of values, exactly or by phonetic similarity."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values = {"".join(to_spoken_words(value)): value for value in reversed(list(values))}

    def normalize_value(self, words: WordSequence, confidences: Sequence[float]) -> str | None:
        """Return the listed value that `words` match, or None.

        `confidences` has each word's recognition confidence. It is empty for plain text, which must
        match exactly.
        """
        key = "".join(words)
        if key in self._values or min(confidences, default=1) >= CONFIDENCE_THRESHOLD:
            return self._values.get(key)
        return self._find_nearest_value(words, confidences, 0)[1]

    def correct_tokens(self, turn: TokenizedTurn) -> TokenizedTurn:
        """Replace misrecognized or differently spaced phrases with listed values.

        Only the tokens and their timed words change; the text does not.
        """
        if not self._values:
            return turn
        tokens, words = list(turn.tokens), list(turn.words)
        selected: list[tuple[int, int, str]] = []
        for *_, start, end, value in sorted(self._iter_candidates(turn), reverse=True):
            if all(end <= other[0] or other[1] <= start for other in selected):
                selected.append((start, end, value))
        for start, end, value in sorted(selected, reverse=True):
            token_ranges = list(_align_keys(keys := to_spoken_words(value), tokens, start, end))
            tokens[start:end] = [
                Token(key, tokens[first].start, tokens[last].end)
                for key, (first, last) in zip(keys, token_ranges, strict=True)
            ]
            if words:
                words[start:end] = [
                    _merge_words(words[first : last + 1]) for first, last in token_ranges
                ]
        return turn._replace(tokens=tokens, words=words)

    def _iter_candidates(self, turn: TokenizedTurn) -> Iterator[tuple[float, int, int, int, str]]:
        """Yield (similarity, token count, start, end, value) for each possible replacement."""
        keys = tuple(token.key for token in turn.tokens)
        windows = [
            (start, end)
            for start in range(len(keys))
            for end in range(start + 1, min(len(keys), start + MAX_PHRASE_WORDS) + 1)
        ]
        exact_matches = {
            (a, b): value for a, b in windows if (value := self._values.get("".join(keys[a:b])))
        }
        matched_indices = {i for a, b in exact_matches for i in range(a, b)}
        same_spacing = [
            (a, b) for (a, b), value in exact_matches.items() if to_spoken_words(value) == keys[a:b]
        ]
        for (start, end), value in exact_matches.items():
            is_nested = any(a <= start and end <= b for a, b in same_spacing)
            if not is_nested and len("".join(keys[start:end])) >= MIN_RESPACED_LETTERS:
                yield 1, end - start, start, end, value
        for start, end in windows if turn.words else []:
            confidences = [word.confidence for word in turn.words[start:end]]
            if min(confidences) < CONFIDENCE_THRESHOLD and not matched_indices.issuperset(
                range(start, end)
            ):
                similarity, nearest = self._find_nearest_value(
                    keys[start:end], confidences, MIN_PHRASE_SIMILARITY
                )
                value_words = to_spoken_words(nearest or "")
                drops_match = (
                    i in matched_indices and keys[i] not in value_words for i in range(start, end)
                )
                if nearest and len(value_words) > 1 and not any(drops_match):
                    yield similarity, end - start, start, end, nearest

    def _find_nearest_value(
        self, hypothesis: WordSequence, confidences: Sequence[float], min_similarity: float
    ) -> tuple[float, str | None]:
        """Return the best phone similarity, and its value unless ambiguous or implausible."""
        nearest = extract(
            _to_phones(hypothesis),
            self._phones_by_value,
            scorer=Levenshtein.normalized_similarity,
            limit=2,
            score_cutoff=min_similarity,
        )
        if not nearest or (nearest[1:] and nearest[0][1] == nearest[1][1]):
            return 0, None
        _, similarity, value = nearest[0]
        is_plausible = _is_recognition_error(hypothesis, to_spoken_words(value), confidences)
        return similarity, value if is_plausible else None

    @cached_property
    def _phones_by_value(self) -> dict[str, list[str]]:
        return {value: _to_phones(to_spoken_words(value)) for value in self._values.values()}


def compute_similarity(hypothesis: str, value: str) -> float:
    """Return the Levenshtein similarity of the spoken forms, which is 1 for an exact match."""
    return Levenshtein.normalized_similarity(
        "".join(to_spoken_words(hypothesis)), "".join(to_spoken_words(value))
    )


def _align_keys(
    keys: WordSequence, tokens: list[Token], start: int, end: int
) -> Iterator[tuple[int, int]]:
    """Yield each key's first and last token index, in proportion to the character counts."""
    token_by_character = [i for i in range(start, end) for _ in tokens[i].key]
    consumed, character_count = 0, len("".join(keys))
    for key in keys:
        offset = consumed * len(token_by_character) // character_count
        consumed += len(key)
        last_offset = max(offset, consumed * len(token_by_character) // character_count - 1)
        yield token_by_character[offset], token_by_character[last_offset]


def _merge_words(words: Sequence[Word]) -> Word:
    return replace(words[0], end=words[-1].end, confidence=min(w.confidence for w in words))


def _is_recognition_error(
    hypothesis: WordSequence, reference: WordSequence, confidences: Sequence[float]
) -> bool:
    """Return whether `hypothesis` is a plausible misrecognition of `reference`.

    Only the differing words are compared, or "a lot of oat milk" would become "a lot of soy milk".
    """
    extra = [word for word in hypothesis if word not in reference]
    missing = [word for word in reference if word not in hypothesis]
    is_number = any(word.startswith(NUMBER_PREFIXES) for word in extra + missing)
    is_confident = any(
        c >= CONFIDENCE_THRESHOLD
        for w, c in zip(hypothesis, confidences, strict=True)
        if w in extra
    )
    if is_confident or is_number or len("".join(missing)) < MIN_LETTERS:
        return False
    similarity = max(
        Levenshtein.normalized_similarity("".join(extra), "".join(missing)),
        Levenshtein.normalized_similarity(_to_phones(extra), _to_phones(missing)),
    )
    return similarity >= (MIN_SINGLE_WORD_SIMILARITY if len(reference) == 1 else MIN_SIMILARITY)


def _to_phones(words: WordSequence) -> list[str]:
    """Return the phones of `words`. Out-of-vocabulary words use their letters as phones."""
    pronunciations = _load_dictionary()
    return [
        phone
        for word in words
        for phone in (pronunciations[word][0] if word in pronunciations else word.upper())
    ]


@cache
def _load_dictionary() -> dict[str, list[list[str]]]:
    return read_dictionary(locate_english_model()[0] / "cmudict-en-us.dict")
