"""Text search against exact matching in the same transcripts.

Usage: python benchmarks/typed_search.py SPEECH

The queries are the words of at least four letters that occur in two or more recordings of a set. A
(query, recording) pair is relevant if the recording's reference text contains the word.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from corpora import print_table

import speechseq
from speechseq.core.hits import GOOD_SCORE
from speechseq.formats.datasets import read_labels
from speechseq.text.tokenization import extract_terms

MIN_LETTERS = 4


def evaluate_set(directory: Path, index: speechseq.Index) -> list[str]:
    reference_terms = {
        label.path.resolve(): {
            term for word in label.text.split() for term in extract_terms(word, "en")
        }
        for label in read_labels(directory / "text.tsv")
    }
    index.add(*reference_terms, transcribe=True)
    counts = Counter(
        term for terms in reference_terms.values() for term in terms if len(term) >= MIN_LETTERS
    )
    queries, pairs = [term for term, count in counts.items() if count > 1], []
    for term in queries:
        hits = index.search_text(term, top=None, min_score=0)
        exact_paths = {hit.path for hit in hits if hit.found_by == "text"}
        best_scores = {hit.path: hit.score for hit in reversed(hits)}
        pairs += [
            (score, path in exact_paths, term in reference_terms[path])
            for path, score in best_scores.items()
        ]
    scores, is_exact, is_relevant = map(np.array, zip(*sorted(pairs, reverse=True), strict=True))
    relevant_count = sum(counts[term] for term in queries)
    is_returned = is_exact | (scores >= GOOD_SCORE)
    precision, true_positives = is_relevant[is_exact].mean(), is_relevant.cumsum()
    is_as_precise = true_positives / np.arange(1, len(true_positives) + 1) >= precision
    return [
        f"{len(queries)}; {relevant_count}",
        *(
            f"{is_relevant[mask].sum() / relevant_count:.1%} at {is_relevant[mask].mean():.1%}"
            for mask in (is_exact, is_returned)
        ),
        f"{true_positives[is_as_precise].max(initial=0) / relevant_count:.1%}",
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = [
            [
                name,
                *evaluate_set(
                    Path(sys.argv[1], name), speechseq.Index(Path(temporary_directory, name))
                ),
            ]
            for name in ("accent", "phone")
        ]
    header = ["Exact matching", "`--text --all`", "Ranked by score, at the baseline's precision"]
    print_table(["Recall at precision", "Queries; relevant pairs", *header], rows)
