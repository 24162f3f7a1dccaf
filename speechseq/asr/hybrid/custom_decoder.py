"""Pass 1 of a custom recognizer: CTC prefix beam search with n-grams from the user's text.

The transcripts of an hour of speech leave many words out of vocabulary. Those are scored by a
letter n-gram model, which continues across spaces and so also serves scripts that have none.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import Any
from unicodedata import category

import numpy as np
from numpy.typing import NDArray

from speechseq.asr.ctc.beam_search import greedy_search, prefix_beam_search
from speechseq.asr.ctc.posteriors import DecodedWord, Posteriors
from speechseq.asr.decoding_options import CtcDecodingOptions
from speechseq.asr.hybrid.decoder import align_word_letters, extend_word_boundaries
from speechseq.core.arrays import FloatArray, IntArray
from speechseq.errors import ModelError, OptionError
from speechseq.lm.decoding_graph import DecodingGraph
from speechseq.lm.kneser_ney import estimate_ngrams
from speechseq.lm.ngram import NO_CONTEXT, NgramModel, Ngrams, advance_context, build_ngram_model
from speechseq.lm.prefix_tree import EMPTY_TREE, SpellingTable, extend_tree
from speechseq.models.checkpoint import Weights
from speechseq.options import DecoderName
from speechseq.text.alphabet import Alphabet, find_token_starts
from speechseq.text.units import SPACE

CUSTOM_STATE_COUNT = 2  # silence and speech: without pronunciations there are no phone states
WORD_ORDER, LETTER_ORDER = 3, 6
MAX_LETTERS_PER_FRAME = 8  # limits the search in alphabets of thousands of letters
HOTWORD_LOG_PROBABILITY = -5.0  # in any context; about that of a small text's most frequent nouns


@dataclass(frozen=True)
class CustomLanguageModel:
    """The alphabet, vocabulary and n-grams that a custom recognizer's file stores."""

    alphabet: Alphabet
    words: list[str]
    word_ngrams: list[Ngrams]
    letter_ngrams: list[Ngrams]

    @classmethod
    def from_sentences(
        cls, alphabet: Alphabet, sentences: Sequence[Sequence[str]]
    ) -> CustomLanguageModel:
        """Estimate the word and letter n-grams from `sentences`, each a sequence of words."""
        word_ids: dict[str, int] = {}
        word_sequences = [
            [word_ids.setdefault(word, len(word_ids)) for word in words] for words in sentences
        ]
        letter_sequences = ([SPACE, *alphabet.encode_words(words)] for words in sentences)
        return cls(
            alphabet,
            list(word_ids),
            estimate_ngrams(word_sequences, len(word_ids), WORD_ORDER),
            estimate_ngrams(letter_sequences, len(alphabet.letters), LETTER_ORDER),
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the tensors of the model file, such as `word_ngrams.2.backoffs`."""
        models = {"word_ngrams": self.word_ngrams, "letter_ngrams": self.letter_ngrams}
        arrays = {
            f"{prefix}.{order}.{key}": array
            for prefix, orders in models.items()
            for order, ngrams in enumerate(orders, 1)
            for key, array in ngrams._replace(words=ngrams.words.astype(np.int32)).to_dict().items()
        }
        return arrays | {"lexicon": np.frombuffer(" ".join(self.words).encode(), np.uint8)}

    def to_metadata(self) -> dict[str, Any]:
        """Return this model's entries in the metadata of the model file."""
        return {"alphabet": self.alphabet.to_dict()}

    @classmethod
    def from_weights(cls, weights: Weights) -> CustomLanguageModel:
        """Invert `to_arrays` and `to_metadata`, or raise `ModelError` if the file is corrupt."""
        try:
            alphabet = Alphabet.from_dict(weights.metadata["alphabet"])
            words = weights.arrays["lexicon"].tobytes().decode().split(" ")
            if not all(map(alphabet.can_spell, words)):
                raise ValueError("its lexicon has letters outside its alphabet")
            return cls(
                alphabet,
                words,
                list(_read_ngrams(weights, "word_ngrams", len(words) + 2)),
                list(_read_ngrams(weights, "letter_ngrams", len(alphabet.letters) + 2)),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{weights.path}: is damaged ({error})") from error


@dataclass(frozen=True)
class CustomCtcDecoder:
    """The CTC decoder of a custom recognizer.

    Attributes:
        alphabet: Maps between labels and text.
        graph: The letter tree and the word n-grams. Its state tree is empty.
        letter_model: Scores out-of-vocabulary words.
        ctc_options: Weights and beam widths.
        display_forms: Maps a normalized hotword to the form that the user wrote.
    """

    alphabet: Alphabet
    graph: DecodingGraph
    letter_model: NgramModel
    ctc_options: CtcDecodingOptions
    display_forms: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_language_model(
        cls, model: CustomLanguageModel, options: CtcDecodingOptions, hotwords: Sequence[str] = ()
    ) -> CustomCtcDecoder:
        """Build the decoder, or raise `OptionError` if the alphabet cannot spell a hotword."""
        alphabet, start_id = model.alphabet, len(model.words)
        hotword_forms = {
            word: form
            for phrase in hotwords
            for form in phrase.split()
            for word in alphabet.split_words(form)
        }
        if invalid := [
            form for word, form in hotword_forms.items() if not alphabet.can_spell(word)
        ]:
            raise OptionError(
                f"the hotword {invalid[0]!r} has a letter outside the recognizer's alphabet"
            )
        hotword_scores = np.full(len(hotword_forms), HOTWORD_LOG_PROBABILITY, np.float32)
        words = [*model.words, "", "", *hotword_forms]  # <s> and </s> have no letters
        spellings = [alphabet.encode_words([word]) for word in words]
        entries = ((i, letters[:-1]) for i, letters in enumerate(spellings) if len(letters) > 1)
        unigrams = np.r_[model.word_ngrams[0].log_probabilities, hotword_scores]
        ngrams = build_ngram_model(model.word_ngrams)
        graph = DecodingGraph(
            ngrams=ngrams,
            state_tree=EMPTY_TREE,
            letter_tree=extend_tree(EMPTY_TREE, entries, unigrams),
            spellings=SpellingTable.from_words(spellings),
            start_context=int(advance_context(ngrams, NO_CONTEXT, start_id)[1]),
            end_word=start_id + 1,
            user_log_probabilities=hotword_scores,
        )
        single_words = {w for w, form in hotword_forms.items() if alphabet.split_words(form) == [w]}
        display_forms = {
            alphabet.decode_labels(alphabet.encode_words([word])[:-1]): hotword_forms[word]
            for word in single_words - set(model.words)
        }
        return cls(alphabet, graph, build_ngram_model(model.letter_ngrams), options, display_forms)

    def decode(self, posteriors: Posteriors, decoder_name: DecoderName) -> list[DecodedWord]:
        """Return the timed words from greedy search, or else from prefix beam search."""
        if decoder_name == "greedy":
            letters = greedy_search(posteriors.letters)
        else:
            pruned = _prune_letters(posteriors.letters, self.ctc_options.letter_beam)
            letters, _ = prefix_beam_search(pruned, self.graph, self.ctc_options, self.letter_model)
        letter_scores = posteriors.letters - posteriors.letters.max(axis=1, keepdims=True)
        tokens = list(self._split_tokens(letters))
        ranges = [letter_range for letter_range, _ in tokens]
        words = align_word_letters(letter_scores, letters, ranges, self.alphabet.decode_labels)
        words = [replace(word, **fields) for word, (_, fields) in zip(words, tokens, strict=True)]
        return extend_word_boundaries(words, posteriors.is_speech)

    def _split_tokens(self, letters: IntArray) -> Iterator[tuple[tuple[int, int], dict[str, Any]]]:
        """Yield the range in `letters` of each timed token, with its `DecodedWord` fields.

        A token is a word, or a character of an unspaced script. Combining marks at the start of a
        word are dropped.
        """
        offset = 0
        for text in "".join(self.alphabet.letters[label] for label in letters).split(" "):
            word = text[_count_leading_marks(text) :]
            word_end = offset + len(text)
            word_start, offset = word_end - len(word), word_end + 1
            if any(map(str.isalnum, word)):
                word_ids = self.graph.letter_tree.find_words(letters[word_start:word_end].tolist())
                for start, end in pairwise([*find_token_starts(word), len(word)]):
                    fields = {"acoustic_score": 0 if word_ids else -1, "is_joined": start > 0}
                    yield (word_start + start, word_start + end), fields


def _count_leading_marks(word: str) -> int:
    return next((i for i, letter in enumerate(word) if category(letter)[0] != "M"), len(word))


def _prune_letters(log_posteriors: FloatArray, letter_beam: float) -> FloatArray:
    """Push all but the best `MAX_LETTERS_PER_FRAME` letters of each frame out of `letter_beam`."""
    top_k = MAX_LETTERS_PER_FRAME
    if log_posteriors.shape[1] <= top_k:
        return log_posteriors
    cutoff = np.partition(log_posteriors, -top_k, axis=1)[:, -top_k, None]
    below_beam = log_posteriors.max(axis=1, keepdims=True) - np.float32(letter_beam + 0.01)
    return np.where(
        log_posteriors >= cutoff, log_posteriors, np.minimum(log_posteriors, below_beam)
    )


def _read_ngrams(weights: Weights, prefix: str, vocabulary_size: int) -> Iterator[Ngrams]:
    """Yield the validated n-grams of each order; the compiled search has no bounds checks."""
    if not np.array_equal(weights.arrays[f"{prefix}.1.words"], np.arange(vocabulary_size)[:, None]):
        raise ValueError(f"its {prefix} of order 1 do not list all {vocabulary_size} IDs")
    for order in count(1):
        if (words := weights.arrays.get(f"{prefix}.{order}.words")) is None:
            return
        ngrams = Ngrams.from_dict(weights.select_prefix(f"{prefix}.{order}."))
        has_valid_scores = all(
            scores.shape == words.shape[:1] and np.isfinite(scores).all()
            for scores in (ngrams.log_probabilities, ngrams.backoffs)
        )
        if (
            not has_valid_scores
            or words.shape[1:] != (order,)
            or words.min() < 0
            or words.max() >= vocabulary_size
        ):
            raise ValueError(f"its {prefix} of order {order} have invalid shapes, IDs or scores")
        yield ngrams._replace(words=words.astype(np.int64))
