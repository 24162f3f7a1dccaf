"""Phonetic correction of hotwords that biasing misses, such as "quick pay" for "Kwikpay"."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extractOne

from speechseq.asr.ctc.posteriors import DecodedWord
from speechseq.asr.hybrid.biasing import PronunciationLexicon, normalize_spelling
from speechseq.asr.postprocessing import TimedWord
from speechseq.text.normalization import ends_sentence
from speechseq.text.units import states_to_phone_ids

# The minimum phone similarity, tuned on held-out speakers. The first value applies where pass 1
# decoded the hotword. Elsewhere it rises over the range as word confidence goes from 0 to 1.
CONFIRMED_SIMILARITY, SIMILARITY_RANGE = 0.7, (0.7, 1.0)
HIGH_CONFIDENCE = 0.8  # a single word above this is kept: "martial" is not "Marshall"
MIN_PHONES = 5  # a shorter hotword is similar to too many words
MAX_MATCH_WORDS = 3
AFFIX_PATTERN = re.compile(r"(\W*)(.*?)((?:'s)?\W*)$", re.DOTALL)


class HotwordCorrector:
    """Replaces short word sequences with the hotword that has nearly the same phones."""

    def __init__(self, hotwords: Sequence[str], lexicon: PronunciationLexicon) -> None:
        @lru_cache(maxsize=20_000)
        def get_phone_sequences(word: str) -> list[bytes]:
            return [bytes(states_to_phone_ids(s)) for s in lexicon.get_pronunciations(word)]

        self._get_phone_sequences = get_phone_sequences
        words = [word for phrase in hotwords for word in phrase.split()]
        self._spellings = set(map(normalize_spelling, words))
        self._hotwords_by_phones = {
            phones: word
            for word in words
            for phones in get_phone_sequences(word)
            if len(phones) >= MIN_PHONES
        }
        self._hotword_phones = list(self._hotwords_by_phones)
        self._oov_forms = {
            normalize_spelling(word): word
            for word in words
            if not lexicon.has_word(normalize_spelling(word))
        }

    def correct_words(
        self, words: list[TimedWord], first_pass_words: Sequence[DecodedWord]
    ) -> list[TimedWord]:
        """Return `words` with each match replaced. Among overlaps, the most similar wins."""
        corrected: list[TimedWord | None] = list(words)
        matches = sorted(self._find_matches(words, first_pass_words), reverse=True)
        for _, start, end, hotword in matches:
            if corrected[start:end] == (matched := words[start:end]):
                prefix, _, suffix = _split_affixes("".join(word.text for word in matched))
                replacement = TimedWord(
                    prefix + hotword + suffix,
                    matched[0].start_frame,
                    matched[-1].end_frame,
                    max(word.confidence for word in matched),
                )
                corrected[start:end] = [replacement, *[None] * (len(matched) - 1)]
        return [word for word in corrected if word]

    def _find_matches(
        self, words: list[TimedWord], first_pass_words: Sequence[DecodedWord]
    ) -> Iterator[tuple[float, int, int, str]]:
        """Yield the similarity, the start and end in `words`, and the hotword of each match."""
        min_similarity, max_similarity = SIMILARITY_RANGE
        for start in range(len(words)):
            phones, confidence = b"", 1.0
            for end, word in enumerate(words[start : start + MAX_MATCH_WORDS], start + 1):
                stem, is_single_word = _split_affixes(word.text)[1], end - start == 1
                if (spelling := normalize_spelling(stem)) in self._spellings:
                    if spelling and spelling in self._oov_forms and is_single_word:
                        yield 1, start, end, self._oov_forms[spelling]  # restores the user's case
                    break
                phones += self._get_phone_sequences(stem)[0]
                confidence = min(confidence, word.confidence)
                if nearest := extractOne(
                    phones,
                    self._hotword_phones,
                    scorer=Levenshtein.normalized_similarity,
                    score_cutoff=min_similarity,
                ):
                    hotword, similarity = self._hotwords_by_phones[nearest[0]], nearest[1]
                    is_confirmed = any(
                        other.text == normalize_spelling(hotword)
                        and other.start_frame < word.end_frame
                        and words[start].start_frame < other.end_frame
                        for other in first_pass_words
                    )
                    if is_confirmed:
                        is_match = similarity >= CONFIRMED_SIMILARITY
                    else:
                        threshold = min_similarity + (max_similarity - min_similarity) * confidence
                        is_protected = is_single_word and confidence > HIGH_CONFIDENCE
                        is_match = similarity >= threshold and not is_protected
                    if is_match:
                        yield similarity, start, end, hotword
                if ends_sentence(word.text.strip()):
                    break


def _split_affixes(text: str) -> Sequence[str]:
    """Return the leading punctuation, the words, and a trailing possessive or punctuation."""
    return AFFIX_PATTERN.findall(text)[0]  # type: ignore[no-any-return]
