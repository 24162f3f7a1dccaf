"""Robustness to non-speech, other languages and crosstalk.

Usage: python benchmarks/robustness.py SPEECH [MUSIC...]

MUSIC are files of instrumental music. Up to five minutes of it replace synthetic signals.
"""

import sys
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path

import numpy as np
from corpora import compute_wer, print_table, read_samples, save_flac
from scipy import signal

import speechseq
from speechseq.core.timing import SAMPLE_RATE, to_samples, to_seconds
from speechseq.formats.datasets import read_labels
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.tokenizer import WhisperTokenizer
from speechseq.training.data import augmentation

COMMON_LANGUAGES = ("es", "de", "fr", "ru", "zh-CN", "ja", "pt", "it", "pl", "tr")
CLIPS_PER_LANGUAGE = 3  # the last ones; the language identifier was fitted on the first ones


def generate_non_speech(music: list[Path], rng) -> np.ndarray:
    time_s = np.arange(15 * SAMPLE_RATE) / SAMPLE_RATE
    generators = [
        lambda: 0 * time_s,
        lambda: augmentation.generate_noise(len(time_s), rng),
        lambda: rng.standard_normal(len(time_s)) * (np.sin(time_s * rng.uniform(3, 20)) > 0),
        lambda: np.sin(2 * np.pi * rng.uniform(300, 1500) * time_s) * (time_s % 1.5 < 0.5),
        lambda: signal.chirp(time_s % 2, rng.uniform(100, 400), 2, rng.uniform(800, 3000)),
        lambda: augmentation.generate_music(len(time_s), rng),
    ]
    real = np.concatenate([np.zeros(0), *map(read_samples, music)])[: to_samples(300)]
    synthetic = [generators[n % len(generators)]() for n in range(40)]
    return np.concatenate([real, *(0.1 * x / (x.std() + 1e-9) for x in synthetic)])[
        : to_samples(600)
    ]


def evaluate_language_id(transcriber, clips: dict[str, list]) -> None:
    supported, counts = WhisperTokenizer(WhisperCheckpoint()).languages, Counter()
    names = [name for name, labels in clips.items() for _ in labels]
    paths = [label.path for labels in clips.values() for label in labels]
    report = speechseq.Report()
    for name, transcript in zip(names, transcriber.transcribe(*paths, report=report), strict=True):
        warnings = {
            diagnostic.kind for diagnostic in report.doubts if diagnostic.path == transcript.path
        }
        code, detected = name.partition("-")[0], {s.language for s in transcript.segments}
        if name in COMMON_LANGUAGES:
            group = "Common"
        else:
            group = "Other supported" if code in supported else "Unsupported"
        if detected == {code}:
            outcome = "correct"
        elif warnings - {"confidence"}:
            outcome = "warned"
        else:
            outcome = "wrong" if detected or warnings else "empty"
        counts.update([(group, "clips"), (group, outcome)])
    columns = ("clips", "correct", "warned", "wrong", "empty")
    groups = ("Common", "Other supported", "Unsupported")
    print_table(["Languages", *columns], [[g, *(counts[g, c] for c in columns)] for g in groups])


def evaluate_code_switching(
    transcriber, recordings: list[list[tuple[str, Path]]], temporary_directory: Path
) -> list:
    """Count the concatenated clips transcribed in the correct language, in another, or omitted."""
    waveforms = [[read_samples(path) for _, path in clips] for clips in recordings]
    paths = [
        save_flac(temporary_directory / f"{n}.flac", np.concatenate(x))
        for n, x in enumerate(waveforms)
    ]
    counts = Counter()
    for clips, parts, transcript in zip(
        recordings, waveforms, transcriber.transcribe(*paths), strict=True
    ):
        edges = np.cumsum([0, *(to_seconds(len(part)) for part in parts)])
        for (code, _), start, end in zip(clips, edges, edges[1:], strict=False):
            codes = [
                s.language for s in transcript.segments for w in s.words if start <= w.start < end
            ]
            if not codes:
                counts["omitted"] += 1
            else:
                counts["correct" if codes.count(code) > 0.75 * len(codes) else "wrong"] += 1
    return [counts["correct"], counts["wrong"], counts["omitted"]]


def evaluate_crosstalk(
    transcriber, sides: list[list], crosstalk_db: float, temporary_directory: Path
) -> str:
    """Return the formatted WER of a two-channel call whose turns overlap by up to half a second."""
    rng, end = np.random.default_rng(0), 0
    channels = np.zeros((2, to_samples(400)), np.float32)
    for turn in zip(*sides, strict=True):
        for channel, label in enumerate(turn):
            samples = read_samples(label.path)
            start = max(0, end + to_samples(rng.uniform(-1, 0.3)))
            channels[channel, start : (end := start + len(samples))] += (
                0.04 * samples / samples.std()
            )
    crosstalk = [
        augmentation.add_reverberation(np.roll(side[:end], 100), rng) for side in channels[::-1]
    ]
    mixture = channels[:, :end] + np.stack([x * 0.025 / x.std() for x in crosstalk]) * 10 ** (
        crosstalk_db / 20
    )
    (transcript,) = transcriber.transcribe(save_flac(temporary_directory / "call.flac", mixture))
    hypotheses = [" ".join(s.text for s in transcript.segments if s.channel == n) for n in range(2)]
    references = (" ".join(label.text for label in side) for side in sides)
    return f"{compute_wer(references, hypotheses):.1f}"


def main(speech_directory: Path, music: list[Path], temporary_directory: Path) -> None:
    transcriber, rng = speechseq.Transcriber(), np.random.default_rng(0)
    (transcript,) = transcriber.transcribe(
        save_flac(temporary_directory / "none.flac", generate_non_speech(music, rng))
    )
    word_count = len(transcript.text.split())
    print(f"Words for {transcript.duration:.0f} s of non-speech: {word_count}\n")
    labels = read_labels(speech_directory / "languages/text.tsv")
    clips = {
        name: list(group)[4:][-CLIPS_PER_LANGUAGE:]
        for name, group in groupby(labels, lambda label: label.path.stem.rpartition("-")[0])
    }
    evaluate_language_id(transcriber, clips)
    crowd, accent = (
        [("en", label.path) for label in read_labels(speech_directory / name / "text.tsv")]
        for name in ("crowd", "accent")
    )
    mixed = []
    for n, name in enumerate(COMMON_LANGUAGES):
        first_clip, second_clip, third_clip = (
            (name.partition("-")[0], label.path) for label in clips[name]
        )
        mixed.append(
            [crowd[3 * n], first_clip, second_clip, crowd[3 * n + 1], third_clip, crowd[3 * n + 2]]
        )
    rows = [
        [
            "English and a common language",
            *evaluate_code_switching(transcriber, mixed, temporary_directory),
        ],
        [
            "Learners of English",
            *evaluate_code_switching(transcriber, [accent[::5]], temporary_directory),
        ],
    ]
    print_table(["Concatenated clips", "Correct language", "Another language", "Omitted"], rows)
    read_set = read_labels(speech_directory / "read/text.tsv")
    sides, levels = [read_set[:6], read_set[-6:]], (-100, -24, -12)
    print_table(
        ["Crosstalk", "none", "-24 dB", "-12 dB"],
        [
            [
                "WER, %",
                *(
                    evaluate_crosstalk(transcriber, sides, level, temporary_directory)
                    for level in levels
                ),
            ]
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), [*map(Path, sys.argv[2:])], Path(directory))
