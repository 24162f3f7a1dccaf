"""Search quality, the contribution of each stage, and the index's size.

Usage: python benchmarks/search_quality.py SPEECH
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from corpora import compute_boundary_errors, print_table, read_word_times

import speechseq
from speechseq.core.timing import Span
from speechseq.evaluation.search import MAX_HIT_COUNT, compute_search_metrics, search_queries
from speechseq.formats.datasets import read_labels
from speechseq.search.acoustic.candidates import retrieve_candidates
from speechseq.search.acoustic.dtw import MASKED_SIMILARITY, compute_subsequence_dtw
from speechseq.search.acoustic.query import Query, read_queries

SETS = {
    "read": ("read", "queries.tsv"),
    "phone": ("read", "queries-phone.tsv"),
    "mic": ("read", "queries-mic.tsv"),
    "arabic": ("arabic", "queries.tsv"),
}


class Ablations:
    """Searches that use only one of the two stages. Their hits identify only the file."""

    def __init__(self, index: speechseq.Index) -> None:
        self.index = index
        self.shards = index.store.open_shards()
        frames, self.paths = [], []
        for shard in self.shards:
            frames.append(index.model.codec.unpack_frames(shard.frames))
            self.paths += [
                index.store.catalog.list_recording_entries(n)[0].file.path
                for n in shard.segments["recording"].tolist()
            ]
        self.frames = np.concatenate(frames)
        lengths = np.concatenate([shard.segments["n_frames"] for shard in self.shards])
        self.segment_starts = np.cumsum(lengths) - lengths
        self.shard_starts = np.cumsum([0, *map(len, frames)])
        # Segments of similar length are batched, to minimize padding.
        self.groups = np.array_split(np.argsort(lengths), 8)
        self.lengths = lengths

    def search_vectors_only(self, query: Query) -> list[speechseq.Hit]:
        candidates = retrieve_candidates(
            query, self.shards, self.index.model.quantizer, MAX_HIT_COUNT
        )
        rows = self.shard_starts[candidates.shard_indices] + candidates.center_rows
        return self._create_hits(np.searchsorted(self.segment_starts, rows, side="right") - 1)

    def search_dtw_only(self, query: Query) -> list[speechseq.Hit]:
        cosines, scores = query.frames @ self.frames.T, np.zeros(len(self.segment_starts))
        for group in self.groups:
            frame_offsets = np.arange(self.lengths[group].max())
            similarity = cosines.take(
                self.segment_starts[group, None] + frame_offsets, axis=1, mode="clip"
            )
            similarity[:, frame_offsets >= self.lengths[group, None]] = MASKED_SIMILARITY
            scores[group] = compute_subsequence_dtw(similarity)[0]
        return self._create_hits(np.argsort(-scores)[:MAX_HIT_COUNT])

    def _create_hits(self, segment_indices: np.ndarray) -> list[speechseq.Hit]:
        return [
            speechseq.Hit(self.paths[segment_index], 0, 0, 0, 0)
            for segment_index in segment_indices
        ]


def main(speech_directory: Path, temporary_directory: Path) -> None:
    times, columns = read_word_times(speech_directory / "read"), []
    for name, (corpus_name, table) in SETS.items():
        corpus, queries = (
            read_labels(speech_directory / corpus_name / t) for t in ("text.tsv", table)
        )
        index = speechseq.Index(temporary_directory / corpus_name)
        report = index.add(*(label.path for label in corpus))
        hours = index.info().hours
        hits = search_queries(index, queries, report)
        metrics = compute_search_metrics(corpus, queries, hits, hours)
        failed, ablations = {error.path for error in report.failures}, Ablations(index)
        examples = [
            None
            if query.path in failed
            else next(iter(read_queries(index.model, query.path)), None)
            for query in queries
        ]
        column = {"MAP": f"{metrics.mean_average_precision:.3f}"}
        for title, search in [
            ("vectors only", ablations.search_vectors_only),
            ("exhaustive DTW only", ablations.search_dtw_only),
        ]:
            ablation_metrics = compute_search_metrics(
                corpus, queries, [search(example) if example else [] for example in examples], hours
            )
            column[f"MAP, {title}"] = f"{ablation_metrics.mean_average_precision:.3f}"
        good_hits = [
            (hit.path, query.text, Span(hit.start, hit.end))
            for query, query_hits in zip(queries, hits, strict=True)
            for hit in query_hits
            if hit.is_good
        ]
        errors = compute_boundary_errors(times, good_hits)
        is_within_tolerance = errors.reshape(-1, 2).max(axis=1) <= 0.1
        boundary_accuracy = (
            f"{is_within_tolerance.mean():.1%} of {len(is_within_tolerance)}"
            if len(is_within_tolerance)
            else ""
        )
        words = {label.path.resolve(): label.text.split() for label in corpus}
        has_false_alarm = [
            any(hit.is_good and query.text not in words[hit.path] for hit in query_hits)
            for query, query_hits in zip(queries, hits, strict=True)
        ]
        columns.append(
            column
            | {
                "Recall at 0.5": f"{metrics.recall:.0%}",
                "False alarms per hour, per query": f"{metrics.false_alarms_per_hour:.2f}",
                '"No good match" without the word\'s files': f"{1 - np.mean(has_false_alarm):.0%}",
                "Good hits with both boundaries within 0.1 s": boundary_accuracy,
                "Queries rejected": len(failed),
            }
        )
        if name == "read":
            sizes_mb = {
                path: path.stat().st_size / 1e6
                for path in index.folder.rglob("*")
                if path.is_file()
            }
            model_mb = sizes_mb[index.folder / "model.safetensors"]
            total_mb = sum(sizes_mb.values())
            print(f"Index of {hours:.2f} h: {total_mb / hours:.1f} MB per hour in total;")
            print(f"{(total_mb - model_mb) / hours:.1f} without its model of {model_mb:.1f} MB\n")
    print_table(
        ["", *SETS], [[title, *(column[title] for column in columns)] for title in columns[0]]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
