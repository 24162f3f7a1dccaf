"""The arrays of a language model in the cache directory, as one `.npy` file each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Arrays = Mapping[str, NDArray[Any]]


def save_arrays(directory: Path, prefix: str, arrays: Arrays) -> None:
    """Write each array to `directory/PREFIX.KEY.npy`."""
    for key, array in arrays.items():
        np.save(directory / f"{prefix}.{key}.npy", array)


def load_arrays(directory: Path, prefix: str) -> Arrays:
    """Memory-map the arrays that `save_arrays` wrote, so that start-up reads none of them."""
    # Copy-on-write, because numba would compile every kernel again for read-only arrays.
    return {
        path.stem.removeprefix(f"{prefix}."): np.asarray(np.load(path, mmap_mode="c"))
        for path in directory.glob(f"{prefix}.*.npy")
    }
