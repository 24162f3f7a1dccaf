"""On-disk int8 cache of the frozen encoder's features for training examples."""

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from speechseq.core.arrays import FloatArray
from speechseq.filesystem.atomic import open_atomically, write_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.parallel import ordered_map
from speechseq.progress import iter_with_progress
from speechseq.training.data.feature_quantization import QuantizedFeatures, quantize_features
from speechseq.training.data.forced_alignment import AlignedWord

ITEMS_PER_FILE = 128


@dataclass(frozen=True)
class CachedExample:
    """Standardized, quantized features, (rows, features), with their word alignment."""

    features: QuantizedFeatures
    words: list[AlignedWord]
    clip_name: str  # empty unless the example comes from a single clip


# The fields of a `CachedExample`, before standardization and quantization.
type RawExample = tuple[FloatArray, list[AlignedWord], str]


class FeatureCache:
    """A directory of encoded examples. An interrupted run resumes at the first missing file."""

    def __init__(
        self,
        directory: Path,
        threads: int,
        statistics: FloatArray | None = None,
        items_per_file: int = ITEMS_PER_FILE,
    ) -> None:
        """Pass `statistics` to standardize with those of a network that is being fine-tuned."""
        self.directory, self.threads, self.items_per_file = directory, threads, items_per_file
        self._statistics_path = directory / "statistics.npy"
        if statistics is not None:
            self._save_statistics(statistics)

    @property
    def statistics(self) -> FloatArray:
        """Mean and standard deviation, (2, features), by default of the first file encoded."""
        return np.asarray(np.load(self._statistics_path), np.float32)

    def load_or_encode[T](
        self,
        name: str,
        items: Sequence[T],
        encode: Callable[[Sequence[T], Generator], Iterable[RawExample]],
    ) -> list[CachedExample]:
        """Return the examples cached as `name`, encoding those that are missing.

        `encode` receives `items_per_file` items at a time, and a generator seeded for that group.
        """
        starts = range(0, len(items), self.items_per_file)

        def ensure_file(start: int) -> Path:
            path = self.directory / f"{name}-{start:06}.json"
            if not path_exists(path):
                rng = np.random.default_rng([zlib.crc32(name.encode()), start])
                self._save_examples(
                    path, list(encode(items[start : start + self.items_per_file], rng))
                )
            return path

        if not path_exists(self._statistics_path):
            ensure_file(0)
        paths = iter_with_progress(
            ordered_map(ensure_file, starts, self.threads), f"Encoding {name}", len(starts)
        )
        return [example for path in paths for example in self._load_examples(path)]

    def _save_examples(self, path: Path, examples: list[RawExample]) -> None:
        features = np.concatenate([features for features, _, _ in examples])
        if not path_exists(self._statistics_path):
            self._save_statistics(np.stack([features.mean(0), features.std(0)]))
        with open_atomically(path.with_suffix(".npy")) as file:
            np.save(file, quantize_features(features, self.statistics))
        rows = [
            {
                "frame_count": len(x),
                "words": [word.to_dict() for word in words],
                "source": clip_name,
            }
            for x, words, clip_name in examples
        ]
        write_atomically(path, json.dumps(rows).encode())

    def _save_statistics(self, statistics: FloatArray) -> None:
        with open_atomically(self._statistics_path) as file:
            np.save(file, statistics)

    def _load_examples(self, path: Path) -> Iterable[CachedExample]:
        features = np.asarray(np.load(path.with_suffix(".npy"), mmap_mode="r"))
        for row in json.loads(path.read_bytes()):
            words = [AlignedWord.from_dict(word) for word in row["words"]]
            yield CachedExample(features[: row["frame_count"]], words, row["source"])
            features = features[row["frame_count"] :]
