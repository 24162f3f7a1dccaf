"""Conversions between seconds, samples and frames.

`--help` imports this module, so NumPy is imported lazily.
"""

import re
from typing import Any, NamedTuple

lazy import numpy as np
lazy from numpy.typing import NDArray

SAMPLE_RATE = 16_000
MEL_HOP = 160  # samples per mel frame: 10 ms
ENCODER_HOP = 320  # samples per encoder frame, which is also the HMM frame: 20 ms
EMBEDDING_HOP = 640  # samples per embedding frame: 40 ms
MEL_FRAMES_PER_ENCODER_FRAME = ENCODER_HOP // MEL_HOP
MEL_FRAMES_PER_EMBEDDING_FRAME = EMBEDDING_HOP // MEL_HOP
ENCODER_FRAMES_PER_EMBEDDING_FRAME = EMBEDDING_HOP // ENCODER_HOP


class Span(NamedTuple):
    """An interval of a recording, in seconds of presentation time."""

    start: float
    end: float


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def to_seconds(count: float, hop: int = 1) -> float:
    """Return the duration of `count` samples, or of `count` hops of `hop` samples."""
    return float(count * hop / SAMPLE_RATE)


def to_hops(seconds: float, hop: int) -> int:
    """Return the nearest number of hops of `hop` samples."""
    return round(seconds * SAMPLE_RATE / hop)


def to_seconds_array(counts: NDArray[Any], hop: int = 1) -> NDArray[np.floating]:
    """Apply `to_seconds` to each element of `counts`. A float array keeps its dtype."""
    seconds: NDArray[np.floating] = counts * hop / SAMPLE_RATE
    return seconds


def count_hops(sample_count: int, hop: int) -> int:
    """Return the number of hops of `hop` samples that cover `sample_count` samples."""
    return -(-sample_count // hop)


def floor_to_hop(sample_index: int, hop: int) -> int:
    """Return the greatest multiple of `hop` that does not exceed `sample_index`."""
    return sample_index // hop * hop


# A time as users write it: 62.5, 62,5 or 1:02.5.
TIME_PATTERN = r"\s*((?:\d+:){0,2}(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*s?\s*"


def parse_time(text: str) -> float:
    """Return the seconds that `text` denotes as `[[H:]M:]S`, or raise `ValueError`."""
    if not (match := re.fullmatch(TIME_PATTERN, text)):
        raise ValueError(f"{text!r} is not a valid time; expected seconds, such as 62.5 or 1:02.5")
    parts = match[1].replace(",", ".").split(":")
    return float(sum(float(part) * 60**power for power, part in enumerate(reversed(parts))))


def format_time(seconds: float) -> str:
    """Return `M:SS.ss`, or `H:MM:SS.ss` from one hour on."""
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    prefix = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{prefix}:{hundredths / 100:05.2f}"
