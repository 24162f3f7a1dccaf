"""Errors and time with 200 hotwords. Usage: python benchmarks/hotwords.py SPEECH

The hotwords are the set's rarest words, by the default language model. Only the files that
contain one are transcribed.
"""

import sys
import time
from pathlib import Path

import jiwer
from corpora import print_table
from whisper_normalizer.english import EnglishTextNormalizer

import speechseq
from speechseq.formats.datasets import read_labels
from speechseq.lm.decoding_graph import load_english_graph
from speechseq.text.units import encode_letters

HOTWORD_COUNT, MIN_LETTERS = 200, 4
normalize = EnglishTextNormalizer()


def find_rarest_words(texts: list[str]) -> list[str]:
    graph = load_english_graph()

    def get_log_probability(word: str) -> float:
        word_ids = graph.letter_tree.find_words(encode_letters(word)[:-1])
        return max((graph.ngrams.log_probabilities[n + 1] for n in word_ids), default=-99)

    words = {w for text in texts for w in text.split() if w.isalpha() and len(w) >= MIN_LETTERS}
    unchanged = sorted(word for word in words if normalize(word) == word)
    return sorted(unchanged, key=get_log_probability)[:HOTWORD_COUNT]


def count_errors(
    references: list[str], hypotheses: list[str], hotwords: list[str]
) -> tuple[int, int]:
    """Return the word error counts on `hotwords` and on all other words."""
    result = jiwer.process_words([*map(normalize, references)], [*map(normalize, hypotheses)])
    hotword_errors = other_errors = 0
    for chunks, reference, hypothesis in zip(
        result.alignments, result.references, result.hypotheses, strict=True
    ):
        for chunk in chunks:
            if chunk.type == "insert":
                words = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
            elif chunk.type != "equal":
                words = reference[chunk.ref_start_idx : chunk.ref_end_idx]
            else:
                continue
            for word in words:
                if word in hotwords:
                    hotword_errors += 1
                else:
                    other_errors += 1
    return hotword_errors, other_errors


def main(speech_directory: Path) -> None:
    labels = read_labels(speech_directory / "hard/text.tsv")
    hotwords = find_rarest_words([label.text for label in labels])
    labels = [label for label in labels if set(label.text.split()) & set(hotwords)]
    speechseq.transcribe(labels[0].path, hotwords=hotwords)  # loads the numba kernels
    rows = []
    for name, word_list in (("None", None), (len(hotwords), hotwords)):
        start_time = time.perf_counter()
        transcriber = speechseq.Transcriber(hotwords=word_list)
        hypotheses = [t.text for t in transcriber.transcribe(*(label.path for label in labels))]
        errors = count_errors([label.text for label in labels], hypotheses, hotwords)
        rows.append([name, *errors, f"{time.perf_counter() - start_time:.1f} s"])
    print(f"{len(labels)} files")
    print_table(["Hotwords", "Errors on those words", "Errors on other words", "Time"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
