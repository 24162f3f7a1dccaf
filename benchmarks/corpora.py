"""Shared by the benchmarks: reference word times, audio files, timers and Markdown tables."""

import csv
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import av
import jiwer
import numpy as np
from whisper_normalizer.english import EnglishTextNormalizer

from speechseq.audio.decoding.reader import read_span
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import SAMPLE_RATE, Span
from speechseq.formats.datasets import Label, read_labels

COMMAND = Path(sys.executable).with_name("speechseq")
WordTimes = dict[Path, list[tuple[str, Span]]]


def read_word_times(set_directory: Path) -> WordTimes:
    times: WordTimes = defaultdict(list)
    with (set_directory / "word-times.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            span = Span(float(row["start"]), float(row["end"]))
            times[(set_directory / row["path"]).resolve()].append((row["word"], span))
    return times


def compute_boundary_errors(
    times: WordTimes, words: Iterable[tuple[Path, str, Span]]
) -> FloatArray:
    """Return (word_count, 2) absolute start and end errors in seconds.

    Only the `words` that overlap a reference word with the same text are counted.
    """
    errors = [
        np.abs(np.subtract(span, reference))
        for path, word, span in words
        for text, reference in times[path.resolve()]
        if text == word and span.start < reference.end and reference.start < span.end
    ]
    return np.array(errors, np.float32).round(3)


def group_by_chapter(set_directory: Path) -> dict[str, list[Label]]:
    """Group the labels by chapter. File names have the form SPEAKER-CHAPTER-UTTERANCE."""
    labels = sorted(read_labels(set_directory / "text.tsv"), key=lambda label: label.path.name)
    groups = groupby(labels, lambda label: label.path.stem.rpartition("-")[0])
    return {name: list(group) for name, group in groups}


def read_samples(path: Path) -> FloatArray:
    return read_span(path, Span(0, 3600))[0]


def save_flac(path: Path, samples: FloatArray) -> Path:
    """Write mono `samples` of shape (sample_count,), or stereo of shape (2, sample_count)."""
    samples = np.atleast_2d(samples).astype(np.float32)
    layout = ("mono", "stereo")[len(samples) - 1]
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("flac", rate=SAMPLE_RATE, layout=layout)
        for start in range(0, samples.shape[1], 60 * SAMPLE_RATE):
            minute = samples[:, start : start + 60 * SAMPLE_RATE].copy()
            frame = av.AudioFrame.from_ndarray(minute, "fltp", layout)
            frame.sample_rate = SAMPLE_RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def compute_wer(references: Iterable[str], hypotheses: Iterable[str]) -> float:
    """Return the WER in percent, after Whisper's English normalization."""
    normalize = EnglishTextNormalizer()
    return 100 * jiwer.wer([*map(normalize, references)], [*map(normalize, hypotheses)])


def time_call(function: Callable, *arguments: object, **options: object) -> float:
    """Return the wall time of the call, in seconds."""
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def time_command(*command: object, env: dict[str, str] | None = None) -> float:
    """Run `command`, and return its wall time in seconds."""
    run = partial(subprocess.run, check=True, capture_output=True, env=env)
    return time_call(run, [str(part) for part in command])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
