"""The search space of the first-pass decoders: lexicon prefix trees and an n-gram model."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechseq.core.arrays import FloatArray
from speechseq.jit import compile_kernel
from speechseq.lm.array_cache import load_arrays, save_arrays
from speechseq.lm.ngram import NO_CONTEXT, NgramModel, Ngrams, advance_context, build_ngram_model
from speechseq.lm.prefix_tree import EMPTY_TREE, PrefixTree, SpellingTable, extend_tree
from speechseq.lm.sphinx import locate_english_model, read_dictionary, read_trie
from speechseq.progress import get_console
from speechseq.runtime.cache import ensure_cached
from speechseq.text.units import LETTERS, encode_letters, phones_to_states

LAYOUT_VERSION = 1  # of the cached arrays
SPELLABLE = re.compile(f"[{LETTERS[2:]}]+")  # a word in the acoustic model's letters
RARE_LOG_PROBABILITY = -18.5  # for dictionary words outside the n-gram model; below all within it
SENTENCE_START, SENTENCE_END = "<s>", "</s>"


class DecodingGraph(NamedTuple):
    """A lexicon and a language model that share word IDs.

    Attributes:
        ngrams: The word n-gram model.
        state_tree: Pronunciations as HMM state sequences, for the hybrid decoder.
        letter_tree: Spellings, for the CTC prefix beam search.
        spellings: The letters of each word, indexed by word ID.
        start_context: The n-gram context after <s>.
        end_word: The word ID of </s>.
        user_log_probabilities: Context-independent scores of the words with the highest IDs,
            which are hotwords or lexicon entries outside `ngrams`.
    """

    ngrams: NgramModel
    state_tree: PrefixTree
    letter_tree: PrefixTree
    spellings: SpellingTable
    start_context: int
    end_word: int
    user_log_probabilities: FloatArray = np.zeros(0, np.float32)

    def save(self, directory: Path) -> None:
        """Write the arrays to `directory`, except the per-run `user_log_probabilities`."""
        save_arrays(directory, "ngrams", self.ngrams.to_dict())
        save_arrays(directory, "sounds", self.state_tree.to_dict())
        save_arrays(directory, "letters", self.letter_tree.to_dict())
        save_arrays(directory, "spellings", self.spellings.to_dict())
        np.save(directory / "marks.npy", [self.start_context, self.end_word])

    @classmethod
    def load(cls, directory: Path) -> DecodingGraph:
        """Memory-map the arrays that `save` wrote."""
        start_context, end_word = np.load(directory / "marks.npy").tolist()
        return cls(
            ngrams=NgramModel.from_dict(load_arrays(directory, "ngrams")),
            state_tree=PrefixTree.from_dict(load_arrays(directory, "sounds")),
            letter_tree=PrefixTree.from_dict(load_arrays(directory, "letters")),
            spellings=SpellingTable.from_dict(load_arrays(directory, "spellings")),
            start_context=start_context,
            end_word=end_word,
        )


def build_decoding_graph(
    words: Sequence[str],
    orders: Sequence[Ngrams],
    dictionary: Mapping[str, Sequence[Sequence[str]]],
) -> DecodingGraph:
    """Build a graph whose lexicon has every spellable word of `dictionary`.

    Args:
        words: The vocabulary of the n-grams, including <s> and </s>.
        orders: The n-grams of each order.
        dictionary: The pronunciations of each word. A word outside `words` gets the unigram
            score `RARE_LOG_PROBABILITY`.
    """
    rare_words = sorted(dictionary.keys() - set(words))
    words = [*words, *rare_words]
    rare_scores = [RARE_LOG_PROBABILITY] * len(rare_words)
    unigrams = np.r_[orders[0].log_probabilities, rare_scores].astype(np.float32)
    backoffs = np.pad(orders[0].backoffs, (0, len(rare_words)))
    ngrams = build_ngram_model(
        [Ngrams(np.arange(len(words))[:, None], unigrams, backoffs), *orders[1:]]
    )
    lexicon = {
        word_id: word
        for word_id, word in enumerate(words)
        if word in dictionary and SPELLABLE.fullmatch(word)
    }
    state_entries = (
        (word_id, phones_to_states(phones))
        for word_id, word in lexicon.items()
        for phones in dictionary[word]
    )
    spellings = [encode_letters(lexicon.get(word_id, "")) for word_id in range(len(words))]
    letter_entries = ((word_id, spellings[word_id][:-1]) for word_id in lexicon)
    return DecodingGraph(
        ngrams,
        extend_tree(EMPTY_TREE, state_entries, unigrams),
        extend_tree(EMPTY_TREE, letter_entries, unigrams),
        SpellingTable.from_words(spellings),
        int(advance_context(ngrams, NO_CONTEXT, words.index(SENTENCE_START))[1]),
        words.index(SENTENCE_END),
    )


@cache
def load_english_graph() -> DecodingGraph:
    """Memory-map the English graph from the cache, building it from PocketSphinx on first use."""
    model_directory, version = locate_english_model()

    def build_cache_entry(directory: Path) -> None:
        get_console().print("Preparing the English language model and its searches (once)")
        dictionary = read_dictionary(model_directory / "cmudict-en-us.dict")
        words, orders = read_trie(model_directory / "en-us.lm.bin")
        build_decoding_graph(words, orders, dictionary).save(directory)

    cache_key = f"english-v{LAYOUT_VERSION}-pocketsphinx{version}"
    return DecodingGraph.load(ensure_cached(cache_key, build_cache_entry))


@compile_kernel()
def score_next_word(graph: DecodingGraph, context: int, word: int) -> tuple[float, int]:
    """Return log P(word | context) and the next context, which is empty after a user word."""
    user_index = word - (len(graph.spellings.offsets) - 1 - len(graph.user_log_probabilities))
    if user_index >= 0:
        return float(graph.user_log_probabilities[user_index]), NO_CONTEXT
    return advance_context(graph.ngrams, context, word)
