"""MAP with one example of a word, and with three. Usage: python benchmarks/examples.py SPEECH

Each query runs alone, and together with the next two examples of the same word.
"""

import sys
import tempfile
from pathlib import Path

from corpora import print_table

import speechseq
from speechseq.evaluation.search import MAX_HIT_COUNT, compute_search_metrics
from speechseq.formats.datasets import read_labels

SETS = {"mic": ("read", "queries-mic.tsv"), "arabic": ("arabic", "queries.tsv")}


def main(speech_directory: Path, temporary_directory: Path) -> None:
    rows = []
    for name, (corpus_name, table) in SETS.items():
        corpus, queries = (
            read_labels(speech_directory / corpus_name / t) for t in ("text.tsv", table)
        )
        index, hours = speechseq.Index(temporary_directory / name), 1
        index.add(*(label.path for label in corpus))
        groups = []
        for position, query in enumerate(queries):
            rotated = queries[position:] + queries[:position]
            groups.append([other.path for other in rotated if other.text == query.text])
        one_example, three_examples = (
            compute_search_metrics(
                corpus,
                queries,
                [index.search(group[:count], top=MAX_HIT_COUNT) for group in groups],
                hours,
            )
            for count in (1, 3)
        )
        old_map, new_map = one_example.mean_average_precision, three_examples.mean_average_precision
        error_reduction = (new_map - old_map) / (1 - old_map)
        false_alarm_ratio = three_examples.false_alarms_per_hour / max(
            1e-9, one_example.false_alarms_per_hour
        )
        recalls = f"{one_example.recall:.0%}, {three_examples.recall:.0%}"
        rows.append(
            [
                name,
                f"{old_map:.3f}",
                f"{new_map:.3f}",
                f"{error_reduction:.0%}",
                recalls,
                f"{false_alarm_ratio:.1f}x",
            ]
        )
    print_table(
        [
            "",
            "MAP, one example",
            "MAP, three examples",
            "Relative error reduction",
            "Recall at 0.5",
            "False alarms at 0.5",
        ],
        rows,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
