"""Conversion of spoken examples to acoustic queries."""

from collections.abc import Sequence
from pathlib import Path

from speechseq.core.hits import Example
from speechseq.core.report import Diagnostic, Report
from speechseq.core.timing import Span
from speechseq.embedding.model import SearchModel
from speechseq.errors import InputError
from speechseq.index.reader import IndexReader
from speechseq.search.acoustic.query import Query, average_queries, read_queries

MAX_EXAMPLES = 20  # per term; more examples only increase the run time


def build_queries(
    examples: Sequence[Example], reader: IndexReader, model: SearchModel, report: Report
) -> list[Query]:
    """Return one query per distinct channel of a single example, or the average of several.

    Of several examples, those that are silent or unreadable are skipped and added to `report`.
    """
    queries_by_example = []
    for example in examples[:: max(1, -(-len(examples) // MAX_EXAMPLES))]:
        path, span = Path(example.path), Span(*example.at) if example.at else None
        verified_duration_s = (
            entry.verified_duration_s if span and (entry := reader.find_entry_at(path)) else 0
        )
        try:
            queries = read_queries(
                model, path, span, example.channel, report.record_failure, verified_duration_s
            )
        except InputError as error:
            if len(examples) == 1:
                raise
            report.record_failure(error)
            continue
        if queries:
            queries_by_example.append(queries)
        else:
            location = f" at {span.start:g}-{span.end:g} s" if span else ""
            report.doubts.append(Diagnostic(path, "silence", f"holds no speech{location}"))
    if len(queries_by_example) > 1:
        return [average_queries([queries[0] for queries in queries_by_example], model)]
    return queries_by_example[0] if queries_by_example else []
