"""Voting between the words of two systems."""

import random

import numpy as np
import pytest

from speechseq.asr.combination import combine_words
from speechseq.asr.postprocessing import TimedWord
from speechseq.asr.transducer.refinement import prefer_first_pass, trim_to_speech
from speechseq.asr.transducer.second_opinion import prefer_whisper


def make_words(text, confidence=1.0):
    return [TimedWord(f" {word}", i, i + 1, confidence) for i, word in enumerate(text.split())]


def combine_texts(primary, alternative, vote=lambda *_: True):
    words = combine_words(make_words(primary), make_words(alternative), vote)
    return "".join(word.text for word in words).strip()


@pytest.mark.parametrize(
    ("primary", "alternative", "expected"),
    [
        ("Hello, Harbor Valley.", "hello harper valley", "Hello, Harper Valley."),
        ("Go now. Able to pay?", "go now unable to play", "Go now. Unable to play?"),
        ("So we left.", "we left", "We left."),
        ("We left too. It rained.", "we left it rained", "We left. It rained."),
        ("Then he'm here.", "then i'm here", "Then I'm here."),
        ("We left.", "so we left", "So we left."),
        ("We left.", "we left early", "We left early."),
        ("Any one, e-mail.", "anyone email", "Any one, e-mail."),
        ("", "the storm", "The storm"),
    ],
)
def test_replacement_keeps_case_and_punctuation(primary, alternative, expected):
    assert combine_texts(primary, alternative) == expected


def test_unanimous_votes_give_one_of_the_inputs():
    rng = random.Random(0)
    for _ in range(300):
        texts = [" ".join(rng.choices("abc", k=rng.randrange(8))) for _ in range(2)]
        assert combine_texts(*texts, lambda *_: False) == texts[0]
        assert combine_texts(*texts).lower() == texts[1]


@pytest.mark.parametrize(
    ("text", "probability", "expected"),
    [("mary", 0.2, True), ("mary", 0.99, False), ("20", 0.2, False)],
)
def test_pass_1_replaces_only_uncertain_words_without_digits(text, probability, expected):
    assert prefer_first_pass(make_words(text, probability), make_words("marry", 0.95)) == expected


@pytest.mark.parametrize(
    ("probability", "alternative", "expected"),
    [(0.4, "kid", True), (0.8, "kid", False), (0.4, "kid a kid", False), (0.3, "", True)],
)
def test_whisper_replaces_uncertain_words_but_adds_none(probability, alternative, expected):
    assert prefer_whisper(make_words("cat", probability), make_words(alternative, 0.9)) == expected


def test_word_does_not_span_pause():
    is_speech = np.repeat([True, False, True], [3, 40, 20])
    assert trim_to_speech(TimedWord(" a", 1, 60, 1), is_speech)[1:3] == (43, 60)
