"""Transcript segments with synthetic word times."""

from itertools import pairwise

import numpy as np

from speechseq import Segment, Word


def make_timed_segment(text, start, channel=0, word_duration_s=0.3):
    """Return one segment whose words follow each other from `start`, without pauses."""
    tokens = text.split()
    spans = pairwise((start + word_duration_s * np.arange(len(tokens) + 1)).round(3).tolist())
    words = [Word(token, *span, 0.9) for token, span in zip(tokens, spans, strict=True)]
    return Segment(start, words[-1].end, channel, "en", text, words)


def make_word_segments(text, language="en"):
    """Return one segment per word of `text`. Word `n` spans `n` to `n + 1` seconds."""
    words = [Word(token, n, n + 1, 0.9) for n, token in enumerate(text.split())]
    return [Segment(word.start, word.end, 0, language, word.word, [word]) for word in words]
