"""File-level search metrics. A file is relevant if its reference text contains the query's term."""

import tempfile
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from speechseq.api.index import Index
from speechseq.core.hits import Hit
from speechseq.core.report import Report
from speechseq.errors import InputError
from speechseq.formats.datasets import Label
from speechseq.progress import iter_with_progress
from speechseq.text.characters import is_unspaced

MAX_HIT_COUNT = 1000


@dataclass(frozen=True)
class SearchMetrics:
    mean_average_precision: float
    recall: float  # fraction of (query, relevant file) pairs with a hit that `is_good`
    false_alarms_per_hour: float  # `is_good` hits in irrelevant files, averaged over queries
    query_count: int
    absent_query_count: int  # queries with no relevant file; they affect only the false alarms
    hours: float

    def to_dict(self) -> dict[str, float]:
        """Return the object that `evaluate search -f json` prints."""
        return {
            "mean_average_precision": self.mean_average_precision,
            "recall": self.recall,
            "false_alarms_per_hour": self.false_alarms_per_hour,
            "n_queries": self.query_count,
            "n_absent": self.absent_query_count,
            "hours": self.hours,
        }


def evaluate_search(
    corpus: Sequence[Label],
    queries: Sequence[Label],
    index_directory: Path | None,
    weights: Path | None,
    report: Report,
) -> SearchMetrics:
    """Index `corpus`, in a temporary directory unless one is given, and score the `queries`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        index = Index(index_directory or temporary_directory)
        index.add(*(label.path for label in corpus), weights=weights, report=report)
        hours = get_corpus_hours(index, corpus)
        return compute_search_metrics(
            corpus, queries, search_queries(index, queries, report), hours
        )


def search_queries(index: Index, queries: Sequence[Label], report: Report) -> list[list[Hit]]:
    """Return each query's top hits. An unreadable query is reported, and has no hits."""
    hits = []
    for query in iter_with_progress(queries, "Searching", len(queries)):
        try:
            hits.append(index.search(query.path, top=MAX_HIT_COUNT, report=report))
        except InputError as error:
            report.record_failure(error)
            hits.append([])
    return hits


def get_corpus_hours(index: Index, corpus: Sequence[Label]) -> float:
    """Return the total duration of the files of `corpus` that are in `index`."""
    entries = (index.store.find_entry_at(label.path) for label in corpus)
    return sum(entry.duration_s for entry in entries if entry) / 3600


def compute_search_metrics(
    corpus: Sequence[Label], queries: Sequence[Label], hits: Sequence[Sequence[Hit]], hours: float
) -> SearchMetrics:
    """Score `hits`, one ranked list per query. Hits in files outside `corpus` are ignored."""
    texts = {label.path.resolve(): _normalize_text(label.text) for label in corpus}
    precisions, relevant_count, detected_count, false_alarm_count = [], 0, 0, 0
    for query, query_hits in zip(queries, hits, strict=True):
        relevant = _find_relevant_files(_normalize_text(query.text), texts)
        corpus_hits = [hit for hit in query_hits if hit.path in texts]
        detections = [hit.path for hit in corpus_hits if hit.is_good]
        relevant_count += len(relevant)
        detected_count += len(relevant.intersection(detections))
        false_alarm_count += sum(path not in relevant for path in detections)
        if relevant:
            precisions.append(
                compute_average_precision((hit.path for hit in corpus_hits), relevant)
            )
    if not precisions:
        raise InputError(queries[0].path.parent, "no query term occurs in any reference text")
    false_alarm_rate = false_alarm_count / len(queries) / hours if hours else 0.0
    absent_count = len(queries) - len(precisions)
    return SearchMetrics(
        fmean(precisions),
        detected_count / relevant_count,
        false_alarm_rate,
        len(queries),
        absent_count,
        hours,
    )


def compute_average_precision(ranked: Iterable[Path], relevant: set[Path]) -> float:
    """Rank files by their first occurrence in `ranked`. A missed relevant file scores zero."""
    ranks = [rank for rank, path in enumerate(dict.fromkeys(ranked), 1) if path in relevant]
    return sum(hit_count / rank for hit_count, rank in enumerate(ranks, 1)) / len(relevant)


def _find_relevant_files(term: str, texts: Mapping[Path, str]) -> set[Path]:
    return {path for path, text in texts.items() if term.strip() and term in text}


def _normalize_text(text: str) -> str:
    """Case-fold, remove punctuation, and surround each token with spaces for substring matching."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    unpunctuated = "".join(
        " " if c != "'" and unicodedata.category(c)[0] == "P" else c for c in folded
    )
    spaced = "".join(f" {c} " if is_unspaced(c) else c for c in unpunctuated)
    words = (word.strip("'") for word in spaced.split())
    return f" {' '.join(filter(None, words))} "
