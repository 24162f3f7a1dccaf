"""Save and load a tagger as safetensors, with its labels, slots and values as JSON metadata."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import save

from speechseq.core.arrays import FloatArray
from speechseq.errors import ModelError
from speechseq.filesystem.atomic import write_atomically
from speechseq.models.checkpoint import Weights, open_safetensors
from speechseq.models.config import TaggerConfig

FORMAT_VERSION = 1  # increment when the tokenization, the features or the network change
NO_LABEL = ""


class FormatVersionError(ModelError):
    """The tagger file has a format version other than `FORMAT_VERSION`."""


@dataclass(frozen=True)
class TaggerMetadata:
    """The network configuration and the label and slot inventories of a tagger."""

    config: TaggerConfig
    labels: list[str]
    slots: list[str]
    value_counts: list[dict[str, int]]  # for each slot; see `Gazetteer`
    listed_values: list[list[str]]  # for each slot, as spelled in the template file

    @property
    def tag_count(self) -> int:
        """The number of BIO tags: O, and B and I for each slot."""
        return 2 * len(self.slots) + 1

    def to_dict(self) -> dict[str, Any]:
        """Return the entries of the safetensors metadata."""
        return {
            "design": self.config.to_dict(),
            "labels": self.labels,
            "slots": self.slots,
            "seen": self.value_counts,
            "listed": self.listed_values,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            config=TaggerConfig.from_dict(fields["design"]),
            labels=fields["labels"],
            slots=fields["slots"],
            value_counts=fields["seen"],
            listed_values=fields["listed"],
        )


def save_model(path: Path, metadata: TaggerMetadata, arrays: Mapping[str, FloatArray]) -> None:
    """Write `arrays` as float16 tensors, atomically."""
    float16_arrays = {
        name: np.ascontiguousarray(array, np.float16) for name, array in arrays.items()
    }
    header = {"kind": "tagger", "format": FORMAT_VERSION} | metadata.to_dict()
    write_atomically(path, save(float16_arrays, {"speechseq": json.dumps(header)}))


def load_model(path: Path) -> tuple[TaggerMetadata, Weights]:
    """Read a tagger file. Raises `ModelError` if it is corrupt or has another format version."""
    try:
        with open_safetensors(path) as (file, header):
            arrays = file.get_tensors()
        if header["kind"] != "tagger":
            raise KeyError("kind")
        if header["format"] != FORMAT_VERSION:
            raise FormatVersionError(
                f"{path}: is a tagger of format {header['format']}, and this version reads "
                f"format {FORMAT_VERSION}; train it again"
            )
        metadata = TaggerMetadata.from_dict(header)
        output_sizes = [len(arrays[f"reader.{name}.bias"]) for name in ("tags", "votes")]
        if output_sizes != [metadata.tag_count, len(metadata.labels)]:
            raise ValueError("the tag and label counts differ from the network's output sizes")
    except FormatVersionError:
        raise
    except (ModelError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}: is not a valid model from `speechseq train tagger`") from error
    return metadata, Weights(path, arrays, header)
