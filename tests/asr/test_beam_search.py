"""The algorithms of pass 2, on synthetic posteriors and a stub attention decoder."""

from itertools import groupby, product
from types import SimpleNamespace

import numpy as np
import pytest
from librosa.sequence import dtw
from scipy.special import log_softmax

from speechseq.asr.ctc.word_alignment import CtcPrefixScorer
from speechseq.asr.decoding_options import BeamSearchOptions
from speechseq.asr.hotword_trie import HotwordTrie
from speechseq.asr.whisper import beam_search
from speechseq.asr.whisper.beam_search import (
    DecodedToken,
    JointBeamSearch,
    SearchTask,
    count_looped_tokens,
)
from speechseq.asr.whisper.language_id import find_language_path
from speechseq.asr.whisper.word_timestamps import find_dtw_path, split_words
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.decoder import StepOutput
from speechseq.models.whisper.decoder_backend import CrossAttentionCache
from speechseq.models.whisper.tokenizer import WhisperTokenizer
from speechseq.text.units import BLANK, LETTERS

LABELS = [BLANK, LETTERS.index("a"), LETTERS.index("b")]


@pytest.fixture(scope="module")
def tokenizer():
    return WhisperTokenizer(WhisperCheckpoint())


def make_posteriors(text):
    """Return nearly one-hot CTC log posteriors: a frame for each letter, then two blank frames."""
    path = [label for letter in text for label in (LETTERS.index(letter), BLANK, BLANK)]
    return log_softmax(20 * np.eye(len(LETTERS))[path], axis=1).astype(np.float32)


def make_tokens(tokenizer, text):
    token_ids = [*tokenizer.encode_text(text), tokenizer.end_token]
    return [DecodedToken(token_id, 0, None, 0) for token_id in token_ids]


@pytest.mark.parametrize("seed", range(10))
def test_prefix_and_sequence_scores_match_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    scores = np.full((7, len(LETTERS)), -60, np.float32)
    scores[:, LABELS] = rng.normal(size=(7, 3))
    relative_scores, word = scores - scores.max(axis=1)[:, None], "".join(rng.choice(["a", "b"], 3))
    prefix_scores = {
        path: relative_scores[range(length), path].sum()
        for length in range(1, 8)
        for path in product(LABELS, repeat=length)
        if "".join(LETTERS[label] for label, _ in groupby(path) if label != BLANK) == word
    }
    full_scores = {path: score for path, score in prefix_scores.items() if len(path) == 7}
    scorer = CtcPrefixScorer(scores, -100)
    exit_scores = scorer.score_word(scorer.initial_scores, word)
    assert exit_scores.max() == pytest.approx(max(prefix_scores.values()), abs=1e-4)
    assert scorer.append_gap(exit_scores)[-1] == pytest.approx(max(full_scores.values()), abs=1e-4)
    (alignment,) = scorer.align_words([word])
    letter_frames = np.flatnonzero(max(full_scores, key=full_scores.get))
    assert (alignment.start_frame, alignment.end_frame) == (letter_frames[0], letter_frames[-1] + 1)


@pytest.mark.parametrize(
    ("written_form", "spoken_form"),
    [
        ("1984,", "nineteen eighty four"),
        ("1984", "one thousand nine hundred and eighty four"),
        ("$3.50", "three dollars and fifty cents"),
        ("007", "oh oh seven"),
        ("21st", "twenty first"),
        ("1990s", "nineteen nineties"),
        ("3:05", "three oh five"),
        ("2.5%", "two point five percent"),
        ("1,200,000", "one million two hundred thousand"),
        ("Mr.", "mister"),
        ("Zoë's", "zoe's"),
        ("B12", "b twelve"),
    ],
)
def test_alignment_selects_spoken_form_in_audio(written_form, spoken_form):
    scorer = CtcPrefixScorer(make_posteriors(f"see {spoken_form} now"), -9)
    previous, word, following = scorer.align_words(["See", written_form, "now."])
    assert word.spoken_form == spoken_form
    assert (word.start_frame, word.end_frame) == (12, 12 + 3 * len(spoken_form) - 2)
    assert (previous.end_frame, following.start_frame) == (7, word.end_frame + 5)


@pytest.mark.parametrize("seed", range(8))
def test_dtw_path_matches_librosa(seed):
    scores = -np.random.default_rng(seed).random((6, 15), np.float32)
    _, path = dtw(C=-scores.astype(float))
    assert find_dtw_path(scores).tolist() == [path[path[:, 0] == i, 1].min() for i in range(6)]


@pytest.mark.parametrize("seed", range(8))
def test_language_path_matches_exhaustive_search(seed):
    scores = np.random.default_rng(seed).normal(size=(6, 3))
    expected = max(
        product(range(3), repeat=6),
        key=lambda path: scores[range(6), path].sum() - 0.8 * np.count_nonzero(np.diff(path)),
    )
    assert find_language_path(list(scores), 0.8) == list(expected)


def test_loop_detection_ignores_spoken_repetition():
    def repeat_phrase(frames_per_repeat):
        return [DecodedToken(i % 3, 0, None, i % 3 + i // 3 * frames_per_repeat) for i in range(12)]

    assert count_looped_tokens(repeat_phrase(0)) == 9
    assert count_looped_tokens(repeat_phrase(0)[:-1]) == count_looped_tokens(repeat_phrase(25)) == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (' "Well," he said - it\'s $5.50.', ['"Well,"', "he", "said", "- it's", "$5.50."]),
        (" One\n\ntwo", ["One", "two"]),
        (" ¿Qué tal? Vraiment ?", ["¿Qué", "tal?", "Vraiment ?"]),
        (" გამარჯობა მეგობარო", ["გამარჯობა", "მეგობარო"]),
    ],
)
def test_tokens_are_grouped_into_words(tokenizer, text, expected):
    words = split_words(make_tokens(tokenizer, text), tokenizer)
    assert [word.text.strip() for word in words] == expected


def test_unspaced_script_is_split_at_character_boundaries(tokenizer):
    text = "我们明天去看鼹鼠。"
    words = [word.text for word in split_words(make_tokens(tokenizer, text), tokenizer)]
    assert "".join(words) == text
    assert len(words) >= 5


@pytest.fixture
def run_search(tokenizer, monkeypatch):
    """Run the beam search over a stub decoder, defined by the probabilities of a few sentences."""

    def decode_text(probabilities, spoken_text=None, hotwords=(), **overrides):
        sequences = {
            (*tokenizer.encode_text(sentence), tokenizer.end_token): probability
            for sentence, probability in probabilities.items()
        }

        def decode_step(inputs, _active_slots):
            # The stub uses the token IDs themselves as cache slots.
            histories = [(*item.cache_slots, *item.tokens) for item in inputs]
            outputs = np.full((len(inputs), tokenizer.end_token + 1), 1e-30, np.float32)
            for row, history in zip(outputs, histories, strict=True):
                for tokens, probability in sequences.items():
                    if tokens[: len(history) - 1] == history[1:]:
                        row[tokens[len(history) - 1]] += probability
            return StepOutput(histories, np.log(outputs), np.zeros((len(inputs), 500), np.float32))

        state = SimpleNamespace(decode_step=decode_step)
        monkeypatch.setattr(beam_search, "DecodingState", lambda *_: state)
        options = BeamSearchOptions(**overrides)
        decoder = SimpleNamespace(backend=SimpleNamespace(step_rows=16))
        hotword_trie = HotwordTrie(
            hotwords, tokenizer, options.hotword_letter_bonus, options.max_hotword_bonus
        )
        search = JointBeamSearch(decoder, tokenizer, hotword_trie, options)
        scorer = None
        if spoken_text:
            scorer = CtcPrefixScorer(make_posteriors(spoken_text), options.log_posterior_floor)
        cross_kv = CrossAttentionCache(None, np.zeros(500, np.float32), np.arange(500))
        (tokens,) = search.decode([SearchTask(cross_kv, [tokenizer.start_token], scorer)])
        return tokenizer.decode_tokens([token.token_id for token in tokens[:-1]])

    return decode_text


@pytest.mark.parametrize("seed", range(6))
def test_unpruned_search_maximizes_joint_score(run_search, seed):
    rng = np.random.default_rng(seed)
    word_choices = product(["Red", "Bed"], ["cat", "hat"], ["", "sat"])
    sentences = [" ".join(["", *words]).rstrip() for words in word_choices]
    probabilities = dict(zip(sentences, rng.dirichlet(np.ones(8)), strict=True))
    scorer = CtcPrefixScorer(
        make_posteriors("red hat sat"), BeamSearchOptions().log_posterior_floor
    )

    def compute_joint_score(sentence):
        scores = scorer.initial_scores
        for word in sentence.split():
            scores = scorer.append_gap(scorer.score_word(scores, word))
        return np.log(probabilities[sentence]) + 0.03 * scores[-1]

    actual = run_search(
        probabilities, "red hat sat", ctc_weight=0.03, beam_size=12, beam_threshold=15
    )
    assert actual == max(sentences, key=compute_joint_score)


def test_ctc_score_prevents_truncation_and_hallucination(run_search):
    short, long = " Good morning.", " Good morning. Thanks for watching."
    assert run_search({short: 0.97, long: 0.03}, "good morning thanks for watching") == long
    assert run_search({short: 0.1, long: 0.9}, "good morning") == short


def test_ctc_score_does_not_penalize_digits(run_search):
    digits = " In 1984 it cost $25."
    words = " In nineteen eighty-four it cost twenty-five dollars."
    spoken_text = "in nineteen eighty four it cost twenty five dollars"
    assert run_search({digits: 0.6, words: 0.4}, spoken_text) == digits


def test_hotword_bonus_requires_complete_match(run_search):
    probabilities = {" Call Catherine now.": 0.98, " Call Kathryn now.": 0.02}
    assert run_search(probabilities) == " Call Catherine now."
    assert run_search(probabilities, hotwords=["Kathryn"]) == " Call Kathryn now."
    assert run_search(probabilities, hotwords=["Kathryn Smith"]) == " Call Catherine now."
