"""Training clips, decoded and force-aligned once and cached in the work directory."""

import json
import re
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from speechseq.audio.decoding.reader import read_span
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import Span
from speechseq.errors import InputError
from speechseq.filesystem.atomic import open_atomically, write_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.formats.datasets import read_labels
from speechseq.progress import iter_with_progress
from speechseq.training.data.forced_alignment import AlignedWord, align_words
from speechseq.training.work_directory import create_training_directory

LISTING_NAME = "listing"
MAX_CLIP_S = 60.0
FULL_SCALE = 32767  # clips are cached as int16
HELD_OUT_MODULUS = 12  # one speaker in 12 is held out, for tuning weights and thresholds
ANONYMOUS_CLIP_PATTERN = re.compile(r"cv-\d+")  # Common Voice clips have no speaker ID


@dataclass(frozen=True)
class Clip:
    """A cached mono waveform with its word alignment."""

    name: str
    words: list[AlignedWord]
    samples_path: Path

    @property
    def speaker(self) -> str:
        return get_speaker_id(self.name)

    @property
    def is_held_out(self) -> bool:
        return is_held_out(self.name)

    def load_samples(self) -> FloatArray:
        return np.asarray(np.load(self.samples_path) / np.float32(FULL_SCALE), np.float32)


def get_speaker_id(clip_name: str) -> str:
    """Return the prefix of `clip_name` before the first hyphen, or an anonymous clip's name."""
    return clip_name if ANONYMOUS_CLIP_PATTERN.fullmatch(clip_name) else clip_name.split("-")[0]


def is_held_out(clip_name: str) -> bool:
    """Return whether the clip's speaker is in the validation split, which is chosen by hash."""
    return zlib.crc32(get_speaker_id(clip_name).encode()) % HELD_OUT_MODULUS == 0


def read_clip(path: Path) -> FloatArray:
    """Decode the first channel of `path`, up to `MAX_CLIP_S` seconds."""
    return np.asarray(read_span(path, Span(0, MAX_CLIP_S))[0])


def save_samples(path: Path, samples: FloatArray) -> None:
    """Write `samples` in the format that `Clip.load_samples` reads."""
    with open_atomically(path) as file:
        np.save(file, (samples.clip(-1, 1) * FULL_SCALE).astype(np.int16))


def prepare_clips(
    corpus_directory: Path, work_directory: Path, *, is_english: bool, process_count: int
) -> list[Clip]:
    """Decode and cache the clips listed in `corpus_directory/text.tsv`.

    English clips are force-aligned. Clips that are silent or fail to align are dropped.
    """
    labels = read_labels(corpus_directory / "text.tsv")
    if len({label.path.stem for label in labels}) < len(labels):
        raise InputError(
            corpus_directory / "text.tsv", "lists two clips with the same file name stem"
        )
    cache_directory = (
        create_training_directory(work_directory)
        / "clips"
        / ("english" if is_english else "foreign")
    )
    # Cached features are indexed by clip order, so they are invalid for any other clip list.
    listing = json.dumps([(label.path.stem, label.text) for label in labels])
    if not path_exists(cache_directory / LISTING_NAME):
        write_atomically(cache_directory / LISTING_NAME, listing.encode())
    if (cache_directory / LISTING_NAME).read_text() != listing:
        raise InputError(
            work_directory,
            f"caches clips other than those of {corpus_directory}; use another --work directory",
        )
    missing = [
        label for label in labels if not path_exists(cache_directory / f"{label.path.stem}.json")
    ]
    prepare_clip: Callable[[Path, str], None] = partial(_prepare_clip, cache_directory, is_english)
    with ProcessPoolExecutor(process_count, get_context("spawn")) as pool:
        results = pool.map(
            prepare_clip, [label.path for label in missing], [label.text for label in missing]
        )
        for _ in iter_with_progress(results, f"Preparing {corpus_directory.name}", len(missing)):
            pass
    clips = []
    for label in labels:
        name = label.path.stem
        stored = json.loads((cache_directory / f"{name}.json").read_bytes())
        words = [AlignedWord.from_dict(word) for word in stored]
        clip = Clip(name, words, cache_directory / f"{name}.npy")
        if words or (not is_english and clip.load_samples().any()):
            clips.append(clip)
    return clips


def _normalize_transcript(text: str) -> str:
    """Return lowercase words. Digits and non-English letters remain, for the aligner to reject."""
    return " ".join(re.findall(r"[\w']+", text.lower().replace("\u2019", "'")))


def _prepare_clip(cache_directory: Path, is_english: bool, path: Path, text: str) -> None:
    samples = read_clip(path)
    save_samples(cache_directory / f"{path.stem}.npy", samples)
    words = align_words(samples, _normalize_transcript(text)) if is_english else []
    content = json.dumps([word.to_dict() for word in words])
    write_atomically(cache_directory / f"{path.stem}.json", content.encode())
