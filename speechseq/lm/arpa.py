"""Reader and writer for n-gram models in the ARPA text format."""

import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from speechseq.errors import InputError
from speechseq.filesystem.atomic import open_atomically
from speechseq.filesystem.text_files import read_lines
from speechseq.lm.decoding_graph import SENTENCE_END, SENTENCE_START
from speechseq.lm.ngram import Ngrams

LOG10_TO_NATURAL = np.float32(np.log(10))  # ARPA logarithms have base 10
SECTION_HEADER = re.compile(r"\\(\d+)-grams:")


def read_arpa(path: Path) -> tuple[list[str], list[Ngrams]]:
    """Return the lower-case vocabulary and the n-grams of each order, with natural logarithms.

    Raises:
        InputError: The file is truncated or malformed.
    """
    word_ids: dict[str, int] = {}
    sections: list[tuple[array[int], array[float]]] = []  # word IDs and weights of each order
    for line_number, line in enumerate(read_lines(path), 1):
        fields = line.split()
        if not fields:
            continue
        if fields[0].lower() == "\\end\\":
            break
        if SECTION_HEADER.fullmatch(fields[0].lower()):
            sections.append((array("q"), array("f")))
        elif order := len(sections):
            if order == 1 and len(fields) > 1:
                word_ids.setdefault(fields[1], len(word_ids))
            try:
                (backoff,) = fields[order + 1 :] or ["0"]
                sections[-1][0].extend([word_ids[fields[i + 1]] for i in range(order)])
                sections[-1][1].extend([float(fields[0]), float(backoff)])
            except (ValueError, IndexError, KeyError) as error:
                cause = (
                    f"line {line_number} is not a valid {order}-gram: expected a log probability, "
                    "words from the 1-grams and an optional back-off weight"
                )
                raise InputError(path, cause) from error
    else:
        cause = "is truncated before \\end\\" if sections else "is not an ARPA language model"
        raise InputError(path, f"{cause}; `speechseq train lm` makes one from text")
    orders = [
        Ngrams(
            np.reshape(words, (-1, order)),
            *(np.reshape(weights, (-1, 2)).T.clip(-99, 99) * LOG10_TO_NATURAL),
        )
        for order, (words, weights) in enumerate(sections, 1)
        if len(words)
    ]
    words = [word.lower() for word in word_ids]
    if not {SENTENCE_START, SENTENCE_END} < set(words) or len(words) != len(orders[0].words):
        raise InputError(
            path, f"its 1-grams must list {SENTENCE_START}, {SENTENCE_END} and the words, each once"
        )
    if any(np.isnan(ngrams[1:]).any() for ngrams in orders):
        raise InputError(path, "has a log probability or back-off weight that is NaN")
    return words, orders


def write_arpa(path: Path, words: Sequence[str], orders: Sequence[Ngrams]) -> None:
    """Atomically write the n-grams in `orders`, whose word IDs index `words`."""

    def format_lines() -> Iterator[str]:
        yield "\\data\\"
        yield from (f"ngram {order}={len(ngrams.words)}" for order, ngrams in enumerate(orders, 1))
        for order, (ngram_words, log_probabilities, backoffs) in enumerate(orders, 1):
            yield f"\n\\{order}-grams:"
            weights = ((logs / LOG10_TO_NATURAL).tolist() for logs in (log_probabilities, backoffs))
            for word_ids, score, backoff in zip(ngram_words, *weights, strict=True):
                text = " ".join(words[word_id] for word_id in word_ids.tolist())
                yield f"{score:.5f}\t{text}\t{backoff:.5f}" if backoff else f"{score:.5f}\t{text}"
        yield "\n\\end\\"

    with open_atomically(path) as file:
        file.writelines(f"{line}\n".encode() for line in format_lines())
