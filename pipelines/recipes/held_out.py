"""Held-out clips shared by the scripts that fit logistic calibration weights."""

from pathlib import Path
from typing import NamedTuple

from speechseq.core.arrays import FloatArray
from speechseq.formats.datasets import Label, read_labels
from speechseq.training.data.corpus import is_held_out, read_clip


class AudioFile(NamedTuple):
    """A clip that is decoded on demand, usable as a babble source."""

    path: Path

    def load_samples(self) -> FloatArray:
        return read_clip(self.path)


def read_held_out_labels(speech_directory: Path) -> list[Label]:
    return [
        label
        for label in read_labels(speech_directory / "train/text.tsv")
        if is_held_out(label.path.stem)
    ]
