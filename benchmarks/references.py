"""The reference texts of the transcription sets, and word error counts against them."""

import csv
from collections import defaultdict
from pathlib import Path

import av
import jiwer
import numpy as np

from speechseq import Transcript
from speechseq.core.timing import Span
from speechseq.formats.datasets import read_labels

type Turns = dict[Path, dict[int, list[tuple[Span, str]]]]  # by recording and channel


def read_turns(directory: Path) -> Turns:
    turns: Turns = defaultdict(lambda: defaultdict(list))
    if directory.name != "calls":
        for label in read_labels(directory / "text.tsv"):
            turns[label.path][0].append((Span(0, np.inf), label.text))
        return turns
    with (directory / "turns.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            span = Span(float(row["start"]), float(row["end"]))
            turns[directory / row["path"]][int(row["channel"])].append((span, row["text"]))
    return turns


def sample_paths(paths: list[Path], minutes: float) -> list[Path]:
    total_s = 0.0
    for path in paths:
        with av.open(path) as container:
            total_s += container.duration / av.time_base
    return sorted(paths)[:: max(1, round(total_s / 60 / minutes))]


def count_errors(transcripts: list[Transcript], turns: Turns, normalize) -> tuple[int, int]:
    """Return the number of word errors and of reference words, scored channel by channel."""
    references, hypotheses = [], []
    for transcript in transcripts:
        for channel, channel_turns in turns[transcript.path].items():
            references.append(normalize(" ".join(text for _, text in channel_turns)))
            texts = (item.text for item in transcript.segments if item.channel == channel)
            hypotheses.append(normalize(" ".join(texts)))
    result = jiwer.process_words(references, hypotheses)
    error_count = result.substitutions + result.deletions + result.insertions
    return error_count, sum(map(len, result.references))
