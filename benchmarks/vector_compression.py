"""The loss in MAP of compressed vectors against exact ones, on 17.5 hours.

Usage: python benchmarks/vector_compression.py SPEECH WORK. The index stays in WORK, where scale.py
reuses it.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from corpora import print_table

import speechseq
from speechseq.core.hits import merge_hits
from speechseq.embedding.records import EmbeddedSegment
from speechseq.embedding.windows import IDS_PER_FRAME, compute_window_ids
from speechseq.evaluation.search import MAX_HIT_COUNT, compute_search_metrics
from speechseq.formats.datasets import Label, read_labels
from speechseq.index.layout import EXACT_ROW
from speechseq.index.scope import SearchScope
from speechseq.index.shard import Shard
from speechseq.parallel import ordered_map
from speechseq.search.acoustic import candidates
from speechseq.search.acoustic.query import read_queries
from speechseq.search.acoustic.search import find_hits

QUERY_TABLES = {"read": "queries.tsv", "phone": "queries-phone.tsv", "mic": "queries-mic.tsv"}
LARGE_INDEX_HOURS = 1000


def build_real_index(
    speech_directory: Path, work_directory: Path
) -> tuple[speechseq.Index, list[Label]]:
    tables = (speech_directory / name / "text.tsv" for name in ("read", "train", "languages"))
    corpus = [label for table in tables for label in read_labels(table)]
    index = speechseq.Index(work_directory / "real")
    index.add(*(label.path for label in corpus))
    return index, corpus


def reconstruct_segments(index: speechseq.Index, shard: Shard) -> Iterator[EmbeddedSegment]:
    """Recompute the vectors and codes of the segments of `shard` from its stored frames."""
    model = index.model

    def reconstruct_segment(row: np.void) -> EmbeddedSegment:
        return model.embed_packed_frames(0, 0, shard.frames[row["first"] :][: row["n_frames"]])

    return ordered_map(reconstruct_segment, shard.segments, index.threads)


def add_exact_vectors(index: speechseq.Index, shard: Shard) -> None:
    """Attach the uncompressed vectors to `shard`. Only small shards store them."""
    shard.exact_vectors = np.zeros(len(shard.vectors), EXACT_ROW)
    shard.exact_vectors["vector"] = np.concatenate(
        [s.vectors for s in reconstruct_segments(index, shard)]
    )
    shard.exact_vectors["id"] = np.concatenate(
        [
            compute_window_ids(row["n_frames"]) + row["first"] * IDS_PER_FRAME
            for row in shard.segments
        ]
    )


def main(speech_directory: Path, work_directory: Path) -> None:
    index, corpus = build_real_index(speech_directory, work_directory)
    scope, hours = SearchScope(index.store), index.info().hours
    query_sets = [read_labels(speech_directory / "read" / table) for table in QUERY_TABLES.values()]
    examples = {q: read_queries(index.model, q.path) for queries in query_sets for q in queries}

    def measure_row(title: str) -> list[str]:
        def search_query(query: Label) -> list[speechseq.Hit]:
            return merge_hits(
                [
                    find_hits(example, scope, index.model, MAX_HIT_COUNT, 0)
                    for example in examples[query]
                ]
            )

        metrics_by_set = (
            compute_search_metrics(corpus, queries, [*map(search_query, queries)], hours)
            for queries in query_sets
        )
        return [title, *(f"{metrics.mean_average_precision:.4f}" for metrics in metrics_by_set)]

    rows = [measure_row("Compressed")]
    size_ratio = hours / LARGE_INDEX_HOURS
    scan_limits = {
        name: getattr(candidates, name) * size_ratio
        for name in ("MIN_CODES_SCANNED", "CODES_PER_RESULT")
    }
    with patch.multiple(candidates, **scan_limits):
        rows.append(
            measure_row(f"Compressed, probing as few lists as at {LARGE_INDEX_HOURS:,} hours")
        )
    for shard in scope.shards:
        add_exact_vectors(index, shard)
    print_table([f"MAP on {hours:.1f} hours", *QUERY_TABLES], [measure_row("Exact"), *rows])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
