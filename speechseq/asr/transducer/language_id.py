"""Identifies the language of the transducer's sentences, from their text and from pass 1.

A byte n-gram classifier scores each sentence. Its prior comes from the rest of the chunk, and that
one's from the channel's previous chunk, so that a short answer takes the language around it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from speechseq.asr.transducer.sentences import (
    CERTAIN_ENGLISH_SCORE,
    Sentence,
    compute_mean_confidence,
)
from speechseq.core.arrays import FloatArray
from speechseq.models.languages import ENGLISH, PARAKEET_LANGUAGES

# Languages that the transducer writes confidently, as if they were one of its own.
RELATED_LANGUAGES = ("af", "be", "ca", "eo", "eu", "fy", "gl", "lb", "mk", "no")
MIN_OUTSIDE_WORDS, MIN_OUTSIDE_PROBABILITY = 4, 0.95  # of a text in none of the languages
ENGLISH_PRIOR_WEIGHT = 10  # relative to any other language
SWITCH_PROBABILITY = 0.05  # that a text does not have the language of its context
# The classifier's probabilities are too low on short texts. Fitted on three-word phrases in 11
# languages, and on the turns of the training calls.
LIKELIHOOD_EXPONENT = 2
MIN_LIKELIHOOD = 1e-9  # so that English text does not give every other language 0
MAX_FOREIGN_TEXT_PROBABILITY = 0.1  # that a text in another language is English


class TextLanguageIdentifier:
    """Chooses among `languages`. Loading the classifier takes about half a second."""

    def __init__(self, languages: Sequence[str]) -> None:
        self.languages = list(languages)
        classifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        classifier.set_languages([*PARAKEET_LANGUAGES, *RELATED_LANGUAGES])
        self._score_text = lru_cache(256)(lambda text: dict(classifier.rank(text)))
        weights = np.where(np.array(self.languages) == ENGLISH, ENGLISH_PRIOR_WEIGHT, 1)
        self._base_prior: FloatArray = (weights / weights.sum()).astype(np.float32)

    def compute_posterior(self, text: str, context: FloatArray | None = None) -> FloatArray:
        """Return each language's probability, given the posterior of the surrounding text."""
        prior = self._base_prior
        if context is not None:
            prior = SWITCH_PROBABILITY * prior + (1 - SWITCH_PROBABILITY) * context
        likelihoods = np.array([self._score_text(text)[code] for code in self.languages])
        joint = prior * (likelihoods + MIN_LIKELIHOOD) ** LIKELIHOOD_EXPONENT
        return np.asarray(joint / joint.sum(), np.float32)

    def identify_text(self, text: str) -> str:
        return self.languages[self.compute_posterior(text).argmax()]

    def is_outside_languages(self, text: str) -> bool:
        """Return whether `text` is clearly in none of `languages`.

        On spontaneous speech, the model sometimes translates into English.
        """
        return len(text.split()) >= MIN_OUTSIDE_WORDS and (
            sum(self._score_text(text)[code] for code in self.languages)
            < 1 - MIN_OUTSIDE_PROBABILITY
        )

    def label_sentences(
        self, sentences: Sequence[Sentence], previous: FloatArray | None
    ) -> tuple[list[Sentence], FloatArray]:
        """Return a chunk's `sentences` with their languages, and the next chunk's `previous`.

        English speech that was written in another language loses its words, for pass 1 to supply.
        """
        texts, labeled = [sentence.text for sentence in sentences], []
        for index, sentence in enumerate(sentences):
            other_text = " ".join(texts[:index] + texts[index + 1 :])
            context = self.compute_posterior(other_text, previous)
            posterior = self.compute_posterior(sentence.text, context)
            language, confidence = self.languages[posterior.argmax()], float(posterior.max())
            if self._is_english_speech(sentence):
                is_foreign_text = language != ENGLISH or self.is_outside_languages(sentence.text)
                if (
                    is_foreign_text
                    and self._score_text(sentence.text)[ENGLISH] < MAX_FOREIGN_TEXT_PROBABILITY
                ):
                    sentence, texts[index] = replace(sentence, words=[]), ""
                language, confidence = ENGLISH, max(confidence, sentence.english_score or 0)
            labeled.append(replace(sentence, language=language, language_confidence=confidence))
        return labeled, self.compute_posterior(" ".join(texts), previous)

    def _is_english_speech(self, sentence: Sentence) -> bool:
        if sentence.english_score is None or ENGLISH not in self.languages:
            return False
        return sentence.english_score > max(
            CERTAIN_ENGLISH_SCORE, compute_mean_confidence([sentence])
        )
