"""Readers for the English trigram model and the pronunciation dictionary of PocketSphinx."""

import io
from importlib import metadata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.errors import ModelError
from speechseq.lm.ngram import Ngrams

MAGIC = b"Trie Language Model"
LOG_UNIT = np.float32(np.log(1.0001))  # Sphinx logarithms have base 1.0001
WEIGHT_BITS = 16  # a weight is stored as an index into a quantization table
UNIGRAM_DTYPE = np.dtype([("log_probability", "<f4"), ("backoff", "<f4"), ("child_offset", "<u4")])


def locate_english_model() -> tuple[Path, str]:
    """Return the directory of the English model files, and the PocketSphinx version."""
    package = metadata.distribution("pocketsphinx")
    return Path(str(package.locate_file("pocketsphinx/model/en-us"))), package.version


def read_dictionary(path: Path) -> dict[str, list[list[str]]]:
    """Return the pronunciations of each word. The file lists variants as `word(2)`, `word(3)`."""
    dictionary: dict[str, list[list[str]]] = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        entry, *phones = line.split()
        dictionary.setdefault(entry.partition("(")[0], []).append(phones)
    return dictionary


def read_trie(path: Path) -> tuple[list[str], list[Ngrams]]:
    """Return the vocabulary and the n-grams of each order from a `.lm.bin` file.

    The file is parsed here because the ARPA export of PocketSphinx stops part-way. It holds the
    n-gram counts, the quantization tables, the unigrams, one bit-packed array for each higher
    order, and the vocabulary. The trie is reversed: a child adds an *older* word to its parent.
    """
    file = io.BytesIO(path.read_bytes())

    def read_array(dtype: str | np.dtype, count: int) -> NDArray:  # type: ignore[type-arg]
        return np.frombuffer(file.read(np.dtype(dtype).itemsize * count), dtype)

    if file.read(len(MAGIC)) != MAGIC:
        raise ModelError(f"{path}: is not a PocketSphinx trie")
    counts: list[int] = read_array("<u4", int(read_array("u1", 1)[0])).tolist()
    read_array("<i4", 1)
    tables = [read_array("<f4", 2**WEIGHT_BITS) * LOG_UNIT for _ in range(2 * len(counts) - 3)]
    unigrams = read_array(UNIGRAM_DTYPE, counts[0] + 1)
    weights = [unigrams[name][:-1] * LOG_UNIT for name in ("log_probability", "backoff")]
    orders = [Ngrams(np.arange(counts[0])[:, None], *weights)]
    child_offsets = unigrams["child_offset"].astype(np.int64)
    for order, count in enumerate(counts[1:], 2):
        is_last = order == len(counts)
        bit_widths = [counts[0].bit_length(), WEIGHT_BITS]
        if not is_last:
            bit_widths += [WEIGHT_BITS, counts[order].bit_length()]
        packed = read_array("u1", ((count + 1) * sum(bit_widths) + 7) // 8 + 8)
        # The header overstates the n-gram count slightly; the child offsets are exact.
        fields = _unpack_bit_fields(packed, bit_widths, int(child_offsets[-1]) + 1)
        words = np.hstack(
            [fields[0][:-1, None], orders[-1].words.repeat(np.diff(child_offsets), axis=0)]
        )
        log_probabilities: FloatArray = tables[2 * order - 4][fields[1 if is_last else 2][:-1]]
        backoffs = (
            np.zeros_like(log_probabilities) if is_last else tables[2 * order - 3][fields[1][:-1]]
        )
        orders.append(Ngrams(words, log_probabilities, backoffs))
        child_offsets = fields[-1]
    read_array("<i4", 1)
    return file.read().decode().split("\0")[: counts[0]], orders


def _unpack_bit_fields(
    packed: NDArray[np.uint8], bit_widths: list[int], record_count: int
) -> list[IntArray]:
    """Return one array for each field of the records, which are packed lowest bit first."""
    int64_at_byte = np.ndarray((len(packed) - 7,), "<i8", packed, strides=(1,))
    fields = []
    for offset, width in zip(np.cumsum([0, *bit_widths]), bit_widths, strict=False):
        bit_offsets = np.arange(record_count) * sum(bit_widths) + offset
        fields.append((int64_at_byte[bit_offsets >> 3] >> (bit_offsets & 7)) & (2**width - 1))
    return fields
