"""`train lm`: estimate an n-gram language model from verbalized text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from speechseq.errors import InputError
from speechseq.filesystem.text_files import read_lines
from speechseq.formats.transcript.readers import CHANNEL_LABEL
from speechseq.lm.arpa import write_arpa
from speechseq.lm.decoding_graph import SENTENCE_END, SENTENCE_START
from speechseq.lm.kneser_ney import estimate_ngrams
from speechseq.text.normalization import ends_sentence, verbalize_text


def train_language_model(
    text_paths: Sequence[Path], output_path: Path, order: int
) -> tuple[int, int]:
    """Write a Kneser-Ney model in ARPA format. Return the sentence count and vocabulary size."""
    word_ids: dict[str, int] = {}
    sentences = [
        [word_ids.setdefault(word, len(word_ids)) for word in sentence]
        for path in text_paths
        for sentence in _read_sentences(path)
    ]
    if not sentences:
        raise InputError(text_paths[0], "has no words in Latin letters")
    write_arpa(
        output_path,
        [*word_ids, SENTENCE_START, SENTENCE_END],
        estimate_ngrams(sentences, len(word_ids), order),
    )
    return len(sentences), len(word_ids)


def _read_sentences(path: Path) -> Iterator[list[str]]:
    for line in read_lines(path):
        sentence: list[str] = []
        for word in CHANNEL_LABEL.sub("", line).split():
            sentence += verbalize_text(word)
            if sentence and ends_sentence(word):
                yield sentence
                sentence = []
        if sentence:
            yield sentence
