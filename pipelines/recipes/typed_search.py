"""Fit the logistic weights of `speechseq/search/text/scoring.py`.

Usage: python pipelines/recipes/typed_search.py SPEECH WORK

Indexes and transcribes the held-out speakers of SPEECH/train, with every second clip degraded, then
searches for each word that occurs in at least two clips, and for some that occur in none.
"""

import random
import sys
import wave
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from held_out import AudioFile, read_held_out_labels

import speechseq
from speechseq.core.timing import SAMPLE_RATE
from speechseq.formats.datasets import read_labels
from speechseq.index.layout import TRANSCRIPTS_FILE
from speechseq.index.scope import SearchScope
from speechseq.index.transcripts import TranscriptStore
from speechseq.search.text.scoring import extract_exact_match_features
from speechseq.search.text.search import PhraseSearch
from speechseq.text.tokenization import extract_terms
from speechseq.training.calibration import fit_logistic_regression
from speechseq.training.data.augmentation import degrade_audio

MIN_LETTERS, MAX_CLIPS_PER_WORD = 4, 20
ABSENT_WORD_COUNT = 280  # without these, the model learns that every query is present


def write_held_out_corpus(speech_directory: Path, corpus_directory: Path) -> dict[Path, set[str]]:
    """Write the held-out clips as WAV files, and return each file's reference terms."""
    held_out = read_held_out_labels(speech_directory)
    rng, sources, terms_by_path = (
        np.random.default_rng(0),
        [AudioFile(label.path) for label in held_out],
        {},
    )
    corpus_directory.mkdir(parents=True, exist_ok=True)
    for index, (label, source) in enumerate(zip(held_out, sources, strict=True)):
        samples = (
            degrade_audio(source.load_samples(), rng, sources)
            if index % 2
            else source.load_samples()
        )
        with wave.open(str(path := corpus_directory / f"{label.path.stem}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((samples / np.abs(samples).max() * 30_000).astype("<i2").tobytes())
        terms_by_path[path.resolve()] = {
            term for word in label.text.split() for term in extract_terms(word, "en")
        }
    return terms_by_path


def sample_absent_words(speech_directory: Path, present: set[str]) -> list[str]:
    texts = (set(label.text.split()) for label in read_labels(speech_directory / "train/text.tsv"))
    counts = Counter(word for text in texts for word in text - present if word.isalpha())
    candidates = sorted(
        word for word, count in counts.items() if count > 1 and len(word) >= MIN_LETTERS
    )
    return random.Random(0).sample(candidates, ABSENT_WORD_COUNT)


def main(speech_directory: Path, work_directory: Path) -> None:
    terms_by_path, index = (
        write_held_out_corpus(speech_directory, work_directory / "corpus"),
        speechseq.Index(work_directory / "index"),
    )
    index.add(work_directory / "corpus", transcribe={"language": "en"})
    counts = Counter(
        term for terms in terms_by_path.values() for term in terms if len(term) >= MIN_LETTERS
    )
    transcripts = TranscriptStore(index.folder / TRANSCRIPTS_FILE, read_only=True)
    scope, examples = SearchScope(index.store), defaultdict(list)
    present = sorted(term for term, count in counts.items() if 2 <= count <= MAX_CLIPS_PER_WORD)
    for term in [*present, *sample_absent_words(speech_directory, set(counts))]:
        search = PhraseSearch(transcripts, scope, [[term]])
        exact_matches, exact_hits = search.find_exact_hits()
        for match, hit in zip(exact_matches, exact_hits, strict=True):
            examples["EXACT_MATCH"].append(
                (extract_exact_match_features(match.confidence), term in terms_by_path[hit.path])
            )
        for name, candidates in [
            ("KEYWORD", search.iter_keyword_hits(exact_hits)),
            ("EXAMPLE", search.iter_example_hits(exact_matches, exact_hits, index.model)),
        ]:
            for hit, features in candidates:
                # If the clip has an exact match, its text cannot label a second hit.
                if features is not None and all(hit.path != other.path for other in exact_hits):
                    examples[name].append((features, term in terms_by_path[hit.path]))
    for name, pairs in examples.items():
        feature_rows, is_correct = map(np.array, zip(*pairs, strict=True))
        print(
            f"{name}_WEIGHTS",
            fit_logistic_regression(feature_rows, is_correct),
            f"{is_correct.sum()} of {len(feature_rows)} correct",
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
