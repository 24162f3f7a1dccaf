"""The first-pass searches, against PyTorch, hmmlearn and exhaustive search."""

from dataclasses import replace
from itertools import groupby, product

import numpy as np
import pytest
import torch
from hmmlearn.base import BaseHMM
from scipy.special import log_softmax

from speechseq.asr.ctc.beam_search import greedy_search, prefix_beam_search
from speechseq.asr.ctc.posteriors import Posteriors
from speechseq.asr.ctc.viterbi import align_letters
from speechseq.asr.decoding_options import CtcDecodingOptions, HybridDecodingOptions
from speechseq.asr.hybrid.decoder import HybridDecoder
from speechseq.asr.hybrid.viterbi import OovCandidates, viterbi_search
from speechseq.lm.decoding_graph import build_decoding_graph, load_english_graph
from speechseq.lm.ngram import Ngrams, advance_context
from speechseq.lm.prefix_tree import SpellingTable
from speechseq.text.units import (
    BLANK,
    LETTERS,
    SILENCE,
    STATE_COUNT,
    encode_letters,
    phones_to_states,
)

DICTIONARY = {
    "a": [["AH"], ["EY"]],
    "an": [["AE", "N"]],
    "ann": [["AE", "N"]],
    "at": [["AE", "T"]],
    "tan": [["T", "AE", "N"]],
}
WORDS = [*DICTIONARY, "<s>", "</s>"]
NO_OOV = OovCandidates(SpellingTable.from_words([]), np.zeros((0, 2), np.int64))
UNPRUNED = HybridDecodingOptions(
    letter_weight=0.0, word_bonus=0.0, beam=1e4, max_tokens=2000, max_word_ends=200
)


def make_bigram_graph(rng):
    """Return a graph with a random, complete bigram model, and its table of log probabilities."""
    size = len(WORDS)
    table = log_softmax(rng.normal(size=(size, size)), axis=1).astype(np.float32)
    unigrams = Ngrams(
        np.arange(size)[:, None], -3 * rng.random(size, np.float32), np.zeros(size, np.float32)
    )
    word_pairs = np.array(list(product(range(size), repeat=2)))
    bigrams = Ngrams(word_pairs, table.ravel(), np.zeros(size * size, np.float32))
    return build_decoding_graph(WORDS, [unigrams, bigrams], DICTIONARY), table


def make_random_posteriors(rng, frame_count, unit_count, scale=2):
    logits = scale * rng.normal(size=(frame_count, unit_count))
    return log_softmax(logits, axis=1).astype(np.float32)


def compute_torch_ctc_score(log_posteriors, letters):
    lengths = [len(log_posteriors)], [len(letters)]
    targets = torch.tensor([list(letters)], dtype=torch.long)
    return -torch.nn.functional.ctc_loss(
        torch.tensor(log_posteriors)[:, None], targets, *lengths, reduction="sum"
    ).item()


def collapse_path(path):
    return [label for label, _ in groupby(path) if label != BLANK]


def compute_alignment_score(log_posteriors, letters):
    states = align_letters(log_posteriors, np.array(letters, np.int32))
    path = [letters[state // 2] if state % 2 else BLANK for state in states]
    assert collapse_path(path) == list(letters)
    return log_posteriors[np.arange(len(path)), path].sum()


@pytest.mark.parametrize("seed", range(8))
def test_prefix_search_maximizes_torch_ctc_score(seed):
    rng = np.random.default_rng(seed)
    posteriors = make_random_posteriors(rng, 5, 4)
    options = CtcDecodingOptions(
        language_weight=0.0, word_bonus=0.0, beam_size=500, letter_beam=1e3
    )
    letters, score = prefix_beam_search(posteriors, make_bigram_graph(rng)[0], options)
    sequences = [labels for length in range(6) for labels in product((1, 2, 3), repeat=length)]
    best_score = max(compute_torch_ctc_score(posteriors, labels) for labels in sequences)
    assert score == pytest.approx(compute_torch_ctc_score(posteriors, letters.tolist()), abs=1e-4)
    assert score == pytest.approx(best_score, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_alignment_and_greedy_search_match_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    posteriors, letters = make_random_posteriors(rng, 7, 3), rng.integers(1, 3, size=3).tolist()
    scores = {path: posteriors[np.arange(7), path].sum() for path in product(range(3), repeat=7)}
    expected = max(score for path, score in scores.items() if collapse_path(path) == letters)
    assert compute_alignment_score(posteriors, letters) == pytest.approx(expected, abs=1e-4)
    assert greedy_search(posteriors).tolist() == collapse_path(max(scores, key=scores.get))


class PrecomputedLikelihoodHmm(BaseHMM):
    def _compute_log_likelihood(self, X):
        return X


def decode_with_hmmlearn(likelihoods, bigrams):
    """Return the Viterbi score and the (word, start frame) pairs of the equivalent dense HMM.

    It has a chain of states for each pronunciation, and a silence state after each word.
    """
    start_word, end_word = WORDS.index("<s>"), WORDS.index("</s>")
    units = [SILENCE] * len(WORDS)
    chains, exits = [], [(word, word) for word in range(len(WORDS))]
    for word, pronunciations in enumerate(DICTIONARY.values()):
        for phones in pronunciations:
            chains.append((word, len(units), len(units) + len(phones_to_states(phones)) - 1))
            units += phones_to_states(phones)
    # Two states follow the units: the final state, and a sink that makes each row sum to one.
    final_state, state_count, scale = len(units), len(units) + 2, 16
    weights = np.zeros((state_count, state_count))
    weights[range(final_state), range(final_state)] = 1
    for word, first, last in chains:
        weights[range(first, last), range(first + 1, last + 1)] = weights[last, word] = 1
        exits.append((word, last))
    for previous_word, state in exits:
        weights[state, final_state] = np.exp(bigrams[previous_word, end_word])
        for word, first, _ in chains:
            weights[state, first] = np.exp(bigrams[previous_word, word])
    hmm = PrecomputedLikelihoodHmm(state_count)
    hmm.transmat_ = weights / scale
    hmm.transmat_[:, -1] = 1 - hmm.transmat_.sum(axis=1)
    hmm.startprob_ = np.eye(state_count)[start_word]
    emissions = np.full((len(likelihoods) + 2, state_count), -1e6)
    emissions[1:-1, :final_state] = likelihoods[:, units]
    emissions[0, start_word] = emissions[-1, final_state] = 0
    score, path = hmm.decode(emissions)
    words_by_first_state = {first: word for word, first, _ in chains}
    words = [
        (words_by_first_state[state], frame)
        for frame, state in enumerate(path[1:])
        if state in words_by_first_state and state != path[frame]
    ]
    return score + (len(emissions) - 1) * np.log(scale), words


@pytest.mark.parametrize("seed", range(12))
def test_viterbi_search_matches_hmmlearn(seed):
    rng = np.random.default_rng(seed)
    graph, bigrams = make_bigram_graph(rng)
    likelihoods = make_random_posteriors(rng, 40, STATE_COUNT, 3)
    letter_scores = np.zeros((40, len(LETTERS)), np.float32)
    links, score = viterbi_search(likelihoods, letter_scores, NO_OOV, graph, UNPRUNED)
    expected_score, expected_words = decode_with_hmmlearn(likelihoods, bigrams)
    assert score == pytest.approx(expected_score, abs=1e-3)
    assert links[["word", "start"]].tolist() == expected_words


def make_word_posteriors(words, frames_per_state=2):
    """Return nearly one-hot posteriors for (spelling, phones) pairs, with silence around each."""
    states, letters = [SILENCE] * 5, [BLANK] * 5
    for spelling, phones in words:
        word_states = np.repeat(phones_to_states(phones.split()), frames_per_state).tolist()
        word_labels = [BLANK] * (len(word_states) + 5)
        spike_frames = np.linspace(0, len(word_states) - 1, len(spelling) + 1)
        for frame, letter in zip(spike_frames, encode_letters(spelling), strict=True):
            word_labels[round(frame)] = letter
        states += word_states + [SILENCE] * 5
        letters += word_labels
    one_hot = np.eye(len(LETTERS))[letters], np.eye(STATE_COUNT)[states]
    return Posteriors(*(log_softmax(12 * x, axis=1).astype(np.float32) for x in one_hot))


@pytest.mark.parametrize("seed", range(5))
def test_word_ctc_scores_sum_to_sentence_ctc_viterbi_score(seed):
    rng = np.random.default_rng(seed)
    graph, _ = make_bigram_graph(rng)
    posteriors = make_word_posteriors([("tan", "T AE N"), ("a", "EY"), ("ann", "AE N")])
    noise = rng.normal(size=posteriors.letters.shape)
    letter_scores = (posteriors.letters / 2 + noise).astype(np.float32)
    letter_scores -= letter_scores.max(axis=1, keepdims=True)
    options = UNPRUNED._replace(letter_weight=0.5)
    links, score = viterbi_search(posteriors.states, letter_scores, NO_OOV, graph, options)
    context, expected = graph.start_context, posteriors.states.max(axis=1).sum()
    for word in [*links["word"], graph.end_word]:
        log_probability, context = advance_context(graph.ngrams, context, int(word))
        expected += log_probability
    letters = [letter for word in links["word"] for letter in encode_letters(WORDS[word])]
    expected += 0.5 * compute_alignment_score(letter_scores, letters)
    assert score == pytest.approx(expected, abs=1e-2)


@pytest.fixture(scope="module")
def decoder():
    log_priors = np.zeros(STATE_COUNT, np.float32)
    return HybridDecoder(
        load_english_graph(), log_priors, CtcDecodingOptions(), HybridDecodingOptions()
    )


@pytest.mark.parametrize("spelling", ["knight", "night"])
def test_ctc_score_disambiguates_homophones(decoder, spelling):
    posteriors = make_word_posteriors([("the", "DH AH"), (spelling, "N AY T")], 3)
    actual = [(w.text, w.start_frame, w.end_frame) for w in decoder.decode(posteriors, "hybrid")]
    assert actual == [("the", 5, 17), (spelling, 22, 40)]


@pytest.mark.parametrize("decoder_name", ["hybrid", "ctc", "greedy"])
def test_oov_word_is_spelled_and_timed(decoder, decoder_name):
    posteriors = make_word_posteriors(
        [("the", "DH AH"), ("zorblatik", "Z AO R B L AE T IH K"), ("ran", "R AE N")]
    )
    words = decoder.decode(posteriors, decoder_name)
    assert [word.text for word in words] == ["the", "zorblatik", "ran"]
    assert (words[1].start_frame, words[1].end_frame) == (18, 54)


@pytest.mark.parametrize("decoder_name", ["hybrid", "ctc", "greedy"])
def test_silence_gives_no_words(decoder, decoder_name):
    assert decoder.decode(make_word_posteriors([]), decoder_name) == []


def test_beam_narrower_than_oov_penalty_finds_path(decoder):
    narrow_decoder = replace(
        decoder,
        hybrid_options=HybridDecodingOptions(beam=6.0),
        ctc_options=CtcDecodingOptions(unknown_word=0.0),
    )
    posteriors = make_word_posteriors([("zentrivo", "Z EH N T R IY V OW"), ("night", "N AY T")], 4)
    assert narrow_decoder.decode(posteriors, "hybrid")[-1].text == "night"


def test_search_leaves_word_whose_ctc_penalty_exceeds_beam():
    graph, _ = make_bigram_graph(np.random.default_rng(0))
    posteriors = make_word_posteriors([("qxqxq", "T AE N"), *[("at", "AE T")] * 4])
    options = HybridDecodingOptions(letter_weight=1.0, beam=10.0)
    links, _ = viterbi_search(posteriors.states, posteriors.letters, NO_OOV, graph, options)
    assert [WORDS[word] for word in links["word"]][-3:] == ["at"] * 3
