"""Verbalization of written words, and detection of sentence ends."""

from speechseq.text.normalization import ends_sentence, verbalize_word
from speechseq.text.units import LETTERS


def test_long_and_malformed_numbers_have_bounded_spoken_forms():
    for word in (
        "9" * 5000,
        "1" * 40 + "th",
        "$" + "1" * 30 + "." + "2" * 30,
        "1.2.3:4/5-" * 9,
        "²",
    ):
        assert 1 <= len(verbalize_word(word)) <= 24
        assert set("".join(verbalize_word(word))) <= set(LETTERS[1:])


def test_titles_and_initials_do_not_end_sentence():
    assert all(map(ends_sentence, ["end.", 'so?"', "I.", "1984.", "好。"]))
    assert not any(map(ends_sentence, ["Mr.", "J.", "U.S.", "so,"]))
