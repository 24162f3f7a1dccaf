"""Language identification for chunks, and detection of language switches within them.

Whisper's decoder predicts the language, but labels one in four sentences by learners of English
with the speaker's native language. So the score of English also uses the acoustic score of pass 1.
The weights were fitted on held-out English speakers and on clips in 57 other languages.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np

from speechseq.asr.whisper.encoded_chunk import EncodedChunk
from speechseq.core.arrays import FloatArray, find_runs, sigmoid
from speechseq.lm.decoding_graph import load_english_graph
from speechseq.models.languages import ENGLISH
from speechseq.models.whisper.decoder import DecodingState, StepInput, TextDecoder
from speechseq.models.whisper.decoder_backend import MAX_BATCH_CHUNKS
from speechseq.models.whisper.tokenizer import WhisperTokenizer
from speechseq.text.normalization import verbalize_text

# Added to the logit of English: a linear function of pass 1's mean acoustic score.
ACOUSTIC_WEIGHT, ACOUSTIC_BIAS = 20.0, 2.9
MIN_ACOUSTIC_SCORE = -0.6
# The same after a trial decoding in English, with the mean log probability of its tokens.
TRIAL_ACOUSTIC_WEIGHT, TRIAL_TOKEN_WEIGHT, TRIAL_BIAS = 18.8, 3.5, 5.0
ACCEPT_LOG_ODDS, REJECT_LOG_ODDS = 4.0, -4.0  # of English; between them, a trial decides
MIN_IN_VOCABULARY_RATIO = 0.6  # of a trial's words
ENGLISH_MARGIN = 1.5  # a wrong switch costs a whole sentence, and accents are common
# The logistic confidence of another language: its log odds, the mean token log probability, a bias.
NON_ENGLISH_CONFIDENCE_WEIGHTS = (0.83, 2.3, 0.5)
PRIOR_LANGUAGE_BONUS = 2.5  # for a language that the channel has had before
MIN_PRIOR_LOG_ODDS = 2.0  # for a chunk's language to earn that bonus
MIN_PHRASE_FRAMES, MIN_PAUSE_FRAMES = 75, 8
# Tuned on concatenated clips. An uncertain part is still tried as English, so a false switch is
# cheap.
PROPOSAL_SWITCH_COST = 0.4  # to propose a language switch
CONFIRMATION_SWITCH_COST = 0.75  # to confirm it, after each side was encoded separately
SWITCH_ENGLISH_MARGIN = 0.5
SWITCH_NON_ENGLISH_SCALE = 0.4  # Whisper often confuses related languages


@dataclass(frozen=True)
class LanguageScores:
    """The language identification scores of a chunk, or of a part of one.

    Attributes:
        languages: The candidate language codes.
        logits: Whisper's logit for each candidate.
        acoustic_score: Mean acoustic score of the words of pass 1; None without that pass.
        no_speech_probability: Whisper's probability of the no-speech token.
        prior_languages: The languages that get `PRIOR_LANGUAGE_BONUS`.
    """

    languages: list[str]
    logits: FloatArray
    acoustic_score: float | None
    no_speech_probability: float
    prior_languages: frozenset[str] = frozenset()

    def compute_log_probabilities(self, trial_score: float | None = None) -> FloatArray:
        """Return the log probability of each candidate.

        `trial_score` is the mean token log probability of a trial decoding in English.
        """
        is_prior = [language in self.prior_languages for language in self.languages]
        scores = self.logits + np.float32(PRIOR_LANGUAGE_BONUS) * np.array(is_prior, np.float32)
        if self.acoustic_score is not None and ENGLISH in self.languages:
            if trial_score is None:
                offset = ACOUSTIC_WEIGHT * self.acoustic_score + ACOUSTIC_BIAS
            else:
                acoustic_term = TRIAL_ACOUSTIC_WEIGHT * self.acoustic_score
                offset = acoustic_term + TRIAL_TOKEN_WEIGHT * trial_score + TRIAL_BIAS
            scores[self.languages.index(ENGLISH)] += offset
        return np.asarray(scores - np.logaddexp.reduce(scores))

    def compute_log_odds(self, language: str, trial_score: float | None = None) -> float:
        """Return the log odds of `language` against all other candidates."""
        if language not in self.languages:
            return -np.inf
        scores, index = self.compute_log_probabilities(trial_score), self.languages.index(language)
        return float(scores[index] - np.logaddexp.reduce(np.delete(scores, index), initial=-np.inf))

    def compute_switch_scores(self) -> FloatArray:
        """Score English against all other languages, and each of those against the best of them."""
        scores = self.compute_log_probabilities()
        best_score = scores[self.languages.index(self.select_non_english())]
        scores = (scores - best_score) * SWITCH_NON_ENGLISH_SCALE
        if ENGLISH in self.languages:
            english_score = self.compute_log_odds(ENGLISH) + SWITCH_ENGLISH_MARGIN
            scores[self.languages.index(ENGLISH)] = english_score
        return np.asarray(scores)

    def with_prior_languages(self, languages: Iterable[str]) -> LanguageScores:
        return replace(self, prior_languages=frozenset(languages))

    def select_initial_language(self) -> str:
        """Return the language of the first decoding: English, unless that is unlikely."""
        threshold = REJECT_LOG_ODDS if self.acoustic_score is not None else -ENGLISH_MARGIN
        return ENGLISH if self.compute_log_odds(ENGLISH) > threshold else self.select_non_english()

    def select_non_english(self) -> str:
        """Return the most probable language other than English."""
        ranking: list[int] = np.argsort(-self.compute_log_probabilities()).tolist()
        return next(self.languages[i] for i in ranking if self.languages[i] != ENGLISH)

    def rejects_english_trial(self, mean_log_probability: float, text: str) -> bool:
        """Return whether the `text` of a trial decoding in English indicates another language.

        With an English prompt, Whisper may still transcribe the other language with a high
        probability, so `text` is also checked against the English lexicon.
        """
        if self.compute_log_odds(ENGLISH) >= ACCEPT_LOG_ODDS:
            return False
        tree, words = load_english_graph().letter_tree, text.split()
        in_vocabulary_count = sum(
            bool(tree.find_words_by_spelling(spelling))
            for word in words
            for spelling in verbalize_text(word)[:1]
        )
        return (
            in_vocabulary_count < MIN_IN_VOCABULARY_RATIO * len(words)
            or self.compute_log_odds(ENGLISH, mean_log_probability) < -ENGLISH_MARGIN
        )

    def compute_confidence(self, language: str, mean_log_probability: float) -> float:
        """Return the probability that `language` is correct, given the score of its decoding."""
        if language == ENGLISH:
            is_trial = self.compute_log_odds(ENGLISH) < ACCEPT_LOG_ODDS
            log_odds = self.compute_log_odds(ENGLISH, mean_log_probability if is_trial else None)
        else:
            features = self.compute_log_odds(language), mean_log_probability, 1
            log_odds = float(np.dot(NON_ENGLISH_CONFIDENCE_WEIGHTS, features))
        return float(sigmoid(log_odds))


class LanguageHistory:
    """The languages identified with confidence so far, in each channel of one recording."""

    def __init__(self) -> None:
        self._languages_by_channel: dict[int, set[str]] = defaultdict(set)

    def update_priors(self, channel: int, scores: LanguageScores) -> LanguageScores:
        """Record the language of `scores`, and return them with the earlier languages as priors."""
        prior_languages = set(self._languages_by_channel[channel])
        language = scores.languages[int(scores.compute_log_probabilities().argmax())]
        if scores.compute_log_odds(language) > MIN_PRIOR_LOG_ODDS:
            self._languages_by_channel[channel].add(language)
        return scores.with_prior_languages(prior_languages)


class LanguageIdentifier:
    """Scores `languages` with one decoder step. An empty list selects all of the tokenizer's."""

    def __init__(
        self, decoder: TextDecoder, tokenizer: WhisperTokenizer, languages: Sequence[str]
    ) -> None:
        self._decoder, self._tokenizer = decoder, tokenizer
        self._languages = list(languages or tokenizer.languages)
        self._language_tokens = [
            tokenizer.start_token + 1 + tokenizer.languages.index(code) for code in self._languages
        ]

    def identify_languages(
        self, batch: Sequence[EncodedChunk]
    ) -> list[tuple[LanguageScores, list[int]]]:
        """Return the scores of each whole chunk, and the frames where its language may switch."""
        phrases_by_chunk = [
            _split_phrases(encoded) if len(self._languages) > 1 else [] for encoded in batch
        ]
        spans = [
            (encoded, start, end)
            for encoded, phrases in zip(batch, phrases_by_chunk, strict=True)
            for start, end in [(0, encoded.chunk.frame_count), *phrases]
        ]
        span_scores = self._score_spans(spans)
        results = []
        for phrases in phrases_by_chunk:
            chunk_scores, *phrase_scores = islice(span_scores, 1 + len(phrases))
            switch_scores = [scores.compute_switch_scores() for scores in phrase_scores]
            path = find_language_path(switch_scores, PROPOSAL_SWITCH_COST)
            switch_frames = [phrases[i][0] for i in range(1, len(path)) if path[i] != path[i - 1]]
            results.append((chunk_scores, switch_frames))
        return results

    def _score_spans(
        self, spans: Sequence[tuple[EncodedChunk, int, int]]
    ) -> Iterator[LanguageScores]:
        """Yield the scores of each frame range of a chunk. One decoder step scores a batch."""
        for offset in range(0, len(spans), MAX_BATCH_CHUNKS):
            batch = spans[offset : offset + MAX_BATCH_CHUNKS]
            caches = [encoded.cross_kv.restrict_to_frames(*frames) for encoded, *frames in batch]
            inputs = [StepInput(i, (), [self._tokenizer.start_token]) for i in range(len(batch))]
            output = DecodingState(self._decoder, caches).decode_step(inputs)
            for span, logits in zip(batch, output.logits, strict=True):
                yield LanguageScores(
                    self._languages,
                    logits[self._language_tokens],
                    _compute_acoustic_score(*span),
                    _compute_token_probability(logits, self._tokenizer.no_speech_token),
                )


def confirm_switch_points(
    part_scores: Sequence[LanguageScores], switch_frames: list[int]
) -> list[int]:
    """Return those of `switch_frames` at which the language still changes.

    `part_scores` come from encoding each part separately, without attention to its neighbors.
    """
    switch_scores = [scores.compute_switch_scores() for scores in part_scores]
    transitions = pairwise(find_language_path(switch_scores, CONFIRMATION_SWITCH_COST))
    return [frame for frame, (a, b) in zip(switch_frames, transitions, strict=True) if a != b]


def find_language_path(scores: Sequence[FloatArray], switch_cost: float) -> list[int]:
    """Return the language index of each row of `scores` on the Viterbi path.

    V[n, l] = scores[n, l] + max(V[n-1, l], max(V[n-1]) - switch_cost)
    """
    trellis = list(scores[:1])
    for row in scores[1:]:
        trellis.append(row + np.maximum(trellis[-1], trellis[-1].max() - switch_cost))
    path: list[int] = []
    for row in reversed(trellis):
        is_same_language = bool(path) and row[path[-1]] >= row.max() - switch_cost
        path.append(path[-1] if is_same_language else int(row.argmax()))
    return path[::-1]


def _split_phrases(encoded: EncodedChunk) -> list[tuple[int, int]]:
    """Return the frame ranges between the longest pauses, or none if the chunk is one phrase."""
    frame_count = encoded.chunk.frame_count
    pauses = [(end - start, (start + end) // 2) for start, end in find_runs(~encoded.is_speech)]
    if not encoded.first_pass:  # without a speech mask, split between the speech segments
        pauses += [(frame_count, int(offset)) for offset in encoded.chunk.segment_offsets[1:-1]]
    boundaries = [0, frame_count]
    for length, center in sorted(pauses, reverse=True):
        has_clearance = all(abs(center - boundary) >= MIN_PHRASE_FRAMES for boundary in boundaries)
        if has_clearance and length >= MIN_PAUSE_FRAMES:
            boundaries.append(center)
    return list(pairwise(sorted(boundaries))) if len(boundaries) > 2 else []


def _compute_token_probability(logits: FloatArray, token_id: int) -> float:
    weights = np.exp(logits - logits.max())
    return float(weights[token_id] / weights.sum())


def _compute_acoustic_score(encoded: EncodedChunk, start: int, end: int) -> float | None:
    """Return the mean score of pass 1's words in a frame range; a neutral score if it has none."""
    if not encoded.first_pass:
        return None
    scores = [
        word.acoustic_score
        for word in encoded.first_pass.words
        if start <= (word.start_frame + word.end_frame) // 2 < end
    ]
    return max(MIN_ACOUSTIC_SCORE, float(np.mean(scores or [-ACOUSTIC_BIAS / ACOUSTIC_WEIGHT])))
