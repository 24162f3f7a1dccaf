"""Weights and beam widths of the decoders.

Training tunes the first-pass options and stores them with the acoustic model.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class CtcDecodingOptions(NamedTuple):
    """Options of the CTC prefix beam search. Scores are natural logarithms.

    Attributes:
        language_weight: Scale of the language model score, relative to the CTC score.
        word_bonus: Word insertion bonus.
        unknown_word: Language model score of an out-of-vocabulary (OOV) word.
        unknown_letter: Additional language model score for each letter of an OOV word.
        beam_size: Number of prefixes kept after each frame.
        letter_beam: Letters more than this below the best of a frame are not expanded.
    """

    language_weight: float = 0.6
    word_bonus: float = 1.5
    unknown_word: float = -11.0
    unknown_letter: float = -1.0
    beam_size: int = 24
    letter_beam: float = 7.0

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that model files use."""
        return {
            "language_weight": self.language_weight,
            "word_bonus": self.word_bonus,
            "unknown_word": self.unknown_word,
            "unknown_letter": self.unknown_letter,
            "beam": self.beam_size,
            "letter_beam": self.letter_beam,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> CtcDecodingOptions:
        """Invert `to_dict`."""
        return cls(
            language_weight=stored["language_weight"],
            word_bonus=stored["word_bonus"],
            unknown_word=stored["unknown_word"],
            unknown_letter=stored["unknown_letter"],
            beam_size=stored["beam"],
            letter_beam=stored["letter_beam"],
        )

    def with_narrow_beam(self) -> CtcDecodingOptions:
        return self._replace(beam_size=8)


class HybridDecodingOptions(NamedTuple):
    """Options of the HMM Viterbi search. The language model has weight 1.

    Attributes:
        acoustic_weight: Scale of the HMM state log likelihoods.
        prior_power: Exponent of the state priors by which the posteriors are divided.
        letter_weight: Scale of the CTC score of each word's spelling.
        word_bonus: Word insertion bonus.
        unknown_word: Language model score of an out-of-vocabulary (OOV) word.
        unknown_frame: Score of each frame of an OOV word, relative to the best speech state.
        beam: Tokens more than this below the best of a frame are pruned.
        max_tokens: Approximate limit on the active tokens (histogram pruning).
        max_word_ends: Limit on the words that end at one frame.
    """

    acoustic_weight: float = 0.45
    prior_power: float = 0.6
    letter_weight: float = 0.5
    word_bonus: float = 1.0
    unknown_word: float = -15.0
    unknown_frame: float = -0.4
    beam: float = 22.0
    max_tokens: int = 700
    max_word_ends: int = 16

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that model files use."""
        return {
            "acoustic_weight": self.acoustic_weight,
            "prior_power": self.prior_power,
            "letter_weight": self.letter_weight,
            "word_bonus": self.word_bonus,
            "unknown_word": self.unknown_word,
            "unknown_step": self.unknown_frame,
            "beam": self.beam,
            "max_tokens": self.max_tokens,
            "max_word_ends": self.max_word_ends,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> HybridDecodingOptions:
        """Invert `to_dict`."""
        return cls(
            acoustic_weight=stored["acoustic_weight"],
            prior_power=stored["prior_power"],
            letter_weight=stored["letter_weight"],
            word_bonus=stored["word_bonus"],
            unknown_word=stored["unknown_word"],
            unknown_frame=stored["unknown_step"],
            beam=stored["beam"],
            max_tokens=stored["max_tokens"],
            max_word_ends=stored["max_word_ends"],
        )

    def with_narrow_beam(self) -> HybridDecodingOptions:
        """Prune harder: on held-out speakers, a third of the time for one more point of WER."""
        return self._replace(beam=16.0, max_tokens=200, max_word_ends=6)


class BeamSearchOptions(NamedTuple):
    """Options of the joint CTC/attention beam search. The attention decoder has weight 1.

    The defaults were tuned on clean and degraded speech of held-out speakers.

    Attributes:
        ctc_weight: Scale of the CTC prefix score.
        log_posterior_floor: Lower bound on the CTC log posteriors.
        number_filler_score: CTC score of each letter of a number that matches none of its
            spoken forms.
        beam_size: Number of hypotheses kept after each token.
        beam_threshold: Hypotheses more than this below the best are pruned, which usually leaves
            one or two.
        hotword_letter_bonus: Bonus for each matched letter of a hotword.
        max_hotword_bonus: Upper bound on the bonus of one hotword.
    """

    ctc_weight: float = 0.1
    log_posterior_floor: float = -8.0
    number_filler_score: float = -1.0
    beam_size: int = 4
    beam_threshold: float = 2.0
    hotword_letter_bonus: float = 0.8
    max_hotword_bonus: float = 8.0


ACCURATE_SEARCH_OPTIONS = BeamSearchOptions(beam_size=5, beam_threshold=3.2)
