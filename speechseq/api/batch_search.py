"""Parallel search of one index with many queries."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from speechseq.api.index import Index
from speechseq.api.queries import QueryGroup
from speechseq.core.hits import Hit
from speechseq.core.report import Report
from speechseq.errors import InputError
from speechseq.parallel import ordered_map

MIN_QUERIES_PER_THREAD = 4  # each thread loads the model, which costs a few queries
type QueryOutcome = tuple[Path | str, list[Hit] | None, Report]


def search_batch(
    index: Index, queries: Sequence[QueryGroup], threads: int, **options: Any
) -> Iterator[QueryOutcome]:
    """Yield the name, hits and report of each of `queries`, in order.

    The hits are None if the query failed. `options` are passed to `Index.search`.
    """
    thread_state = threading.local()
    thread_state.index = index

    def run_query(query: QueryGroup) -> QueryOutcome:
        (name, examples), report = query, Report()
        if not hasattr(thread_state, "index"):
            thread_state.index = Index(index.folder, threads=1)
        try:
            return name, thread_state.index.search(examples, report=report, **options), report
        except InputError as error:
            report.record_failure(error)
            return name, None, report

    threads = min(threads, len(queries) // MIN_QUERIES_PER_THREAD)
    return ordered_map(run_query, queries, threads) if threads > 1 else map(run_query, queries)
