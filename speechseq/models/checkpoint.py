"""Trained weights as safetensors files with JSON metadata. Reading them does not import torch."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from speechseq.core.arrays import FloatArray
from speechseq.errors import EncoderMismatchError, ModelError, name_os_errors
from speechseq.models.pretrained import SEARCH_ENCODER, EncoderSpec

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
SEARCH_WEIGHTS = WEIGHTS_DIRECTORY / "search.safetensors"
ACOUSTIC_WEIGHTS = WEIGHTS_DIRECTORY / "acoustic.safetensors"  # over whisper-small
FASTCONFORMER_ACOUSTIC_WEIGHTS = WEIGHTS_DIRECTORY / "fastconformer-acoustic.safetensors"


def get_ranges_path(spec: EncoderSpec, directory: Path = WEIGHTS_DIRECTORY) -> Path:
    """Return the path of the activation ranges for 8-bit quantization of the encoder `spec`."""
    return directory / f"{spec.name}.safetensors"


@dataclass(frozen=True)
class Weights:
    """The arrays and metadata of a weights file. Indexing returns an array as float32."""

    path: Path
    arrays: dict[str, NDArray[Any]]
    metadata: dict[str, Any]

    @classmethod
    def load(cls, path: Path, spec: EncoderSpec, kind: str) -> Weights:
        """Read weights of `kind`. Raises `EncoderMismatchError` if their encoder is not `spec`."""
        with open_safetensors(path) as (file, metadata):
            arrays = file.get_tensors()
        if metadata.get("kind") != kind:
            raise ModelError(f"{path}: does not hold speechseq's {kind} weights")
        if metadata.setdefault("encoder") != spec.identity:
            raise EncoderMismatchError(
                f"{path}: made for the encoder {metadata['encoder']}, "
                f"but this version runs {spec.identity}"
            )
        return cls(path, arrays, metadata)

    def __getitem__(self, name: str) -> FloatArray:
        return self.arrays[name].astype(np.float32)

    def select_prefix(self, prefix: str) -> dict[str, FloatArray]:
        """Return the arrays whose names start with `prefix`, keyed by the rest of the name."""
        return {
            name.removeprefix(prefix): self[name] for name in self.arrays if name.startswith(prefix)
        }

    @cached_property
    def digest(self) -> str:
        """A hash of the arrays, independent of the metadata."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays.items()):
            digest.update(name.encode())
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]


@contextmanager
def open_safetensors(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the open file and its speechseq metadata. Read errors are raised as `ModelError`."""
    try:
        with safe_open(path, "np") as file:
            metadata = json.loads((file.metadata() or {}).get("speechseq", "{}"))
            if not isinstance(metadata, dict):
                raise ValueError("its speechseq metadata is not a JSON object")
            yield file, metadata
    except (OSError, ValueError, RecursionError, SafetensorError) as error:
        raise ModelError(f"{path}: cannot be read as a safetensors file ({error})") from error


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the speechseq metadata, reading only the file's header."""
    with open_safetensors(path) as (_, metadata):
        return metadata


def load_search_weights(path: Path) -> Weights:
    return Weights.load(path, SEARCH_ENCODER, "search")


def save_weights(
    path: Path, spec: EncoderSpec, kind: str, arrays: Mapping[str, NDArray[Any]], **metadata: Any
) -> None:
    """Write `arrays`, with floats in half precision, and `metadata` as JSON."""
    stored_arrays = {
        name: np.ascontiguousarray(array, np.float16 if array.dtype.kind == "f" else None)
        for name, array in arrays.items()
    }
    metadata_json = json.dumps(metadata | {"kind": kind, "encoder": spec.identity})
    path.parent.mkdir(parents=True, exist_ok=True)
    with name_os_errors(path):
        path.write_bytes(save(stored_arrays, {"speechseq": metadata_json}))
