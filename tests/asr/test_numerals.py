"""Spoken numbers, written in digits."""

import pytest

from speechseq.asr.numerals import write_numerals
from speechseq.asr.postprocessing import TimedWord


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("In nineteen eighty-four, it cost twenty-five dollars.", "In 1984, it cost $25."),
        ("Nine five four zero three.", "95403."),
        ("up two point five percent to one hundred and twelve", "up 2.5% to 112"),
        ("thirteen point six million dollars", "13.6 million dollars"),
        ("the point twenty people missed", "the point 20 people missed"),
        ("twenty, five", "20, five"),
        *(
            (text, text)
            for text in [
                "three four days",
                "no one has five cities",
                "at two thirty",
                "five ten minutes",
                "one fifty eight",
                "twenty-first",
                "two hundred million",
                "forty-odd",
                "twelve point twenty",
            ]
        ),
    ],
)
def test_only_unambiguous_numbers_become_digits(text, expected):
    words = [TimedWord(f" {word}", i, i + 1, 1) for i, word in enumerate(text.split())]
    written = write_numerals(words)
    assert "".join(word.text for word in written).strip() == expected
    assert (written[0].start_frame, written[-1].end_frame) == (0, len(words))


def test_number_does_not_span_pause():
    words = [TimedWord(" twenty", 0, 9, 1), TimedWord(" five", 90, 99, 1)]
    assert [word.text for word in write_numerals(words)] == [" 20", " five"]
