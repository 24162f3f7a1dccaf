"""First-pass customization with hotwords, a closed lexicon and a user's language model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from speechseq.asr.hybrid.decoder import HybridDecoder
from speechseq.core.arrays import FloatArray
from speechseq.lm.decoding_graph import (
    RARE_LOG_PROBABILITY,
    SENTENCE_END,
    SENTENCE_START,
    SPELLABLE,
    DecodingGraph,
)
from speechseq.lm.g2p import load_english_g2p
from speechseq.lm.ngram import NO_CONTEXT, Ngrams, advance_context, build_ngram_model
from speechseq.lm.prefix_tree import EMPTY_TREE, SpellingTable, extend_tree
from speechseq.text.normalization import verbalize_text, verbalize_word
from speechseq.text.units import LETTERS, encode_letters, phones_to_states

type Lexicon = Mapping[str, Sequence[Sequence[str]]]  # each word's phone sequences, if it has any
type StateSequences = list[list[int]]  # the HMM states of each pronunciation of a word

HOTWORD_LOG_PROBABILITY = -6.5  # in any context; tuned on held-out speakers with 200 hotwords
FORBIDDEN_SCORE = -1e4
MAX_PRONUNCIATIONS = 4  # of one word


def customize_decoder(
    decoder: HybridDecoder,
    pronunciations: PronunciationLexicon,
    hotwords: Sequence[str],
    lexicon: Lexicon | None,
    language_model: tuple[list[str], list[Ngrams]] | None,
) -> HybridDecoder:
    """Return a copy of `decoder` whose graph has the user's vocabulary.

    Args:
        decoder: The default English decoder.
        pronunciations: Supplies the pronunciations that the user does not give.
        hotwords: Words and phrases to add to whichever lexicon and language model are in use.
        lexicon: If given, the only other words that the decoder may emit.
        language_model: The vocabulary and n-grams that replace the default language model.
    """
    graph = decoder.graph
    display_forms = {}
    if language_model:
        graph = _replace_language_model(graph, pronunciations, *language_model)
    if lexicon:
        display_forms = {normalize_spelling(word): word for word in reversed(list(lexicon))}
        graph = _restrict_vocabulary(
            graph, pronunciations, lexicon, has_user_model=language_model is not None
        )
        ctc_options = decoder.ctc_options._replace(unknown_word=FORBIDDEN_SCORE)
        decoder = replace(decoder, ctc_options=ctc_options, is_closed_vocabulary=True)
    if words := [
        word for phrase in hotwords for word in phrase.split() if normalize_spelling(word)
    ]:
        entries = {normalize_spelling(w): pronunciations.get_pronunciations(w) for w in words}
        graph = _add_user_words(graph, entries, HOTWORD_LOG_PROBABILITY)
        # A dictionary word keeps its usual form, so that "Apple" does not capitalize every apple.
        display_forms |= {
            normalize_spelling(word): word
            for word in words
            if not pronunciations.has_word(normalize_spelling(word))
        }
    return replace(decoder, graph=graph, display_forms=display_forms)


class PronunciationLexicon:
    """Looks up pronunciations in a graph's state tree, and predicts missing ones with G2P."""

    def __init__(self, graph: DecodingGraph) -> None:
        self._graph, tree = graph, graph.state_tree
        nodes = np.arange(len(tree.units))
        self._parents = np.r_[0, nodes.repeat(np.diff(tree.child_offsets))]
        by_word = np.argsort(tree.words)
        self._word_ids = tree.words[by_word]
        self._end_nodes = nodes.repeat(np.diff(tree.word_offsets))[by_word]

    def has_word(self, spelling: str) -> bool:
        return bool(self._graph.letter_tree.find_words_by_spelling(spelling))

    def get_pronunciations(self, word: str) -> StateSequences:
        """Return up to `MAX_PRONUNCIATIONS` for a written word, which may be spoken as several."""
        combinations = product(*map(self._look_up_spelling, verbalize_text(word)))
        return [
            [state for states in combination for state in states]
            for combination in islice(combinations, MAX_PRONUNCIATIONS)
        ]

    def _look_up_spelling(self, spelling: str) -> StateSequences:
        for word_id in self._graph.letter_tree.find_words_by_spelling(spelling):
            start, end = np.searchsorted(self._word_ids, np.array([word_id, word_id + 1], np.int32))
            return [list(self._trace_to_root(node))[::-1] for node in self._end_nodes[start:end]]
        predictions = load_english_g2p().predict_pronunciations(spelling)
        return [phones_to_states(phones) for phones in predictions]

    def _trace_to_root(self, node: int) -> Iterator[int]:
        while node:
            yield int(self._graph.state_tree.units[node])
            node = self._parents[node]


def normalize_spelling(word: str) -> str:
    """Return the most likely spoken form of `word`, without spaces: "B12" gives "btwelve"."""
    return verbalize_word(word)[0].replace(" ", "")


def _get_word_ids(graph: DecodingGraph) -> dict[str, int]:
    text = np.frombuffer(LETTERS.encode(), np.uint8)[graph.spellings.letters].tobytes().decode()
    return {word: word_id for word_id, word in enumerate(text.split(" ")) if word}


def _get_unigrams(graph: DecodingGraph) -> FloatArray:
    """Return the unigram log probability of every word ID, including the user words."""
    model_word_count = len(graph.spellings.offsets) - 1 - len(graph.user_log_probabilities)
    model_unigrams = graph.ngrams.log_probabilities[1 : 1 + model_word_count]
    return np.asarray(np.r_[model_unigrams, graph.user_log_probabilities])


def _extend_trees(
    graph: DecodingGraph, entries: Iterable[tuple[int, str, StateSequences]]
) -> DecodingGraph:
    """Add entries of a word ID, a spelling and its pronunciations to both prefix trees."""
    entries, unigrams = list(entries), _get_unigrams(graph)
    state_entries = ((word_id, states) for word_id, _, variants in entries for states in variants)
    letter_entries = ((word_id, encode_letters(spelling)[:-1]) for word_id, spelling, _ in entries)
    return graph._replace(
        state_tree=extend_tree(graph.state_tree, state_entries, unigrams),
        letter_tree=extend_tree(graph.letter_tree, letter_entries, unigrams),
    )


def _append_spellings(graph: DecodingGraph, spellings: Iterable[str]) -> DecodingGraph:
    table = SpellingTable.from_words([encode_letters(spelling) for spelling in spellings])
    return graph._replace(spellings=graph.spellings.concatenate(table))


def _add_user_words(
    graph: DecodingGraph, words: dict[str, StateSequences], log_probability: float
) -> DecodingGraph:
    """Add `words` under new IDs, with the same `log_probability` in every context."""
    first_id = len(graph.spellings.offsets) - 1
    scores = np.r_[graph.user_log_probabilities, [log_probability] * len(words)].astype(np.float32)
    graph = _append_spellings(graph, words)._replace(user_log_probabilities=scores)
    entries = ((word_id, *entry) for word_id, entry in enumerate(words.items(), first_id))
    return _extend_trees(graph, entries)


def _restrict_vocabulary(
    graph: DecodingGraph,
    pronunciations: PronunciationLexicon,
    lexicon: Lexicon,
    *,
    has_user_model: bool,
) -> DecodingGraph:
    """Rebuild the prefix trees with only the words of `lexicon`.

    Words in the n-gram model keep their scores, and the others get a uniform score. The default
    model was not estimated for this lexicon, so with it every word also gets the uniform score.
    """
    words: dict[str, StateSequences] = {}
    for word, phone_sequences in lexicon.items():
        variants = [phones_to_states(phones) for phones in phone_sequences]
        words.setdefault(normalize_spelling(word), []).extend(
            variants or pronunciations.get_pronunciations(word)
        )
    word_ids, unigrams = _get_word_ids(graph), _get_unigrams(graph)
    model_words = {
        w for w in words if w in word_ids and unigrams[word_ids[w]] > RARE_LOG_PROBABILITY
    }
    graph = graph._replace(state_tree=EMPTY_TREE, letter_tree=EMPTY_TREE)
    graph = _extend_trees(graph, ((word_ids[w], w, words[w]) for w in words if w in model_words))
    uniform_words = {
        word: variants
        for word, variants in words.items()
        if not has_user_model or word not in model_words
    }
    return _add_user_words(graph, uniform_words, -np.log(len(words)) - 2)


def _replace_language_model(
    graph: DecodingGraph,
    pronunciations: PronunciationLexicon,
    words: list[str],
    orders: list[Ngrams],
) -> DecodingGraph:
    """Replace the n-grams. Existing words keep their IDs, so the trees only need extending."""
    word_ids, first_new_id = _get_word_ids(graph), len(graph.spellings.offsets) - 1
    spellings = [_normalize_arpa_word(word) for word in words]
    new_spellings = [spelling for spelling in dict.fromkeys(spellings) if spelling not in word_ids]
    word_ids |= {spelling: word_id for word_id, spelling in enumerate(new_spellings, first_new_id)}
    id_map = np.array([word_ids[spelling] for spelling in spellings])  # from the IDs of `orders`
    vocabulary_size = first_new_id + len(new_spellings)
    unigrams = Ngrams(
        np.arange(vocabulary_size)[:, None],
        np.full(vocabulary_size, RARE_LOG_PROBABILITY, np.float32),
        np.zeros(vocabulary_size, np.float32),
    )
    # Of the words that share a spelling, the most probable is assigned last and remains.
    ascending = np.argsort(orders[0].log_probabilities)
    unigrams.log_probabilities[id_map[ascending]] = orders[0].log_probabilities[ascending]
    unigrams.backoffs[id_map[ascending]] = orders[0].backoffs[ascending]
    higher_orders = [ngrams._replace(words=id_map[ngrams.words]) for ngrams in orders[1:]]
    model = build_ngram_model([unigrams, *higher_orders])
    graph = _append_spellings(graph, (s if SPELLABLE.fullmatch(s) else "" for s in new_spellings))
    graph = graph._replace(
        ngrams=model,
        start_context=int(advance_context(model, NO_CONTEXT, word_ids[SENTENCE_START])[1]),
        end_word=word_ids[SENTENCE_END],
    )
    entries = (
        (word_ids[spelling], spelling, pronunciations.get_pronunciations(spelling))
        for spelling in new_spellings
        if SPELLABLE.fullmatch(spelling)
    )
    return _extend_trees(graph, entries)


def _normalize_arpa_word(word: str) -> str:
    """Return the spelling of `word`. Tokens such as <unk> and [noise] get none, and are unused."""
    if word in (SENTENCE_START, SENTENCE_END) or SPELLABLE.fullmatch(word):
        return word
    return "" if word[0] in "<[" else normalize_spelling(word)
