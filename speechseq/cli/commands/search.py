"""`search`: query by example, and text search."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import speechseq
from speechseq.cli import options
from speechseq.cli.hit_output import HitOutput, hit_options
from speechseq.cli.reporting import format_count, open_report
from speechseq.core.hits import GOOD_SCORE
from speechseq.core.timing import TIME_PATTERN, parse_time
from speechseq.limits import MAX_TOP
from speechseq.progress import escape_unprintable
from speechseq.search.export.tables import QueryResult
lazy from speechseq.api.batch_search import search_batch
lazy from speechseq.api.queries import QueryOptions
lazy from speechseq.audio.decoding.process_pool import start_decoder
lazy from speechseq.index.inspection import count_untranscribed_files

DEFAULT_TOP = 10


def parse_span(
    _context: click.Context, _option: click.Parameter, value: str | None
) -> tuple[float, ...] | None:
    """Parse START-END into (start, end) in seconds."""
    if value is None:
        return None
    match = re.fullmatch(f"{TIME_PATTERN}[-\u2013]{TIME_PATTERN}", value)
    span = tuple(map(parse_time, match.groups() if match else ()))
    if not span or not span[0] < span[1] < math.inf:
        raise click.BadParameter(
            f"expected a start and a later end, such as 12.3-13.1 or 1:02.3-1:03.1, got {value!r}"
        )
    return span


@click.command("search")
@click.argument("queries", nargs=-1, type=options.ANY_PATH)
@options.index
@click.option(
    "--at", callback=parse_span, metavar="START-END", help="Use this span of the query's file."
)
@click.option(
    "--channel",
    type=click.IntRange(0),
    show_default="each distinct one; with --at, the loudest",
    help="The query's channel, from 0.",
)
@click.option(
    "--text",
    "phrases",
    multiple=True,
    metavar="PHRASE",
    help="Find it in the transcripts, then use those matches as spoken examples.",
)
@click.option("--text-only", is_flag=True, help="With --text: skip the acoustic search.")
@click.option("--together", is_flag=True, help="Combine all examples into one query.")
@click.option("--tier", help="The ELAN or Praat tier whose annotations are the queries.")
@click.option("--label", "labels", multiple=True, help="Only the annotations with this text.")
@click.option(
    "--media",
    type=options.EXISTING_FILE,
    help="The annotated recording, if it is neither where the file says nor in the index.",
)
@options.within
@click.option(
    "--top",
    type=click.IntRange(1, MAX_TOP),
    show_default=str(DEFAULT_TOP),
    help="Hits per query.",
)
@click.option(
    "--all",
    "lists_all",
    is_flag=True,
    help=f"Every hit of at least --min-score, by default {GOOD_SCORE}.",
)
@click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    help=f"Omit hits with lower scores. A good hit scores at least {GOOD_SCORE}.",
)
@hit_options
@options.threads
def search_index(
    queries: tuple[Path, ...],
    index: Path,
    phrases: tuple[str, ...],
    text_only: bool,
    within: tuple[str, ...],
    top: int | None,
    lists_all: bool,
    min_score: float | None,
    format_name: str | None,
    output: Path | None,
    overwrite: bool,
    threads: int,
    **query_options: Any,
) -> None:
    """Find the occurrences of a spoken example or a typed phrase.

    A directory gives one query per clip, and an ELAN or Praat file one per annotation text.

    \b
    Examples:
      speechseq search interview.wav --at 12.3-13.1 -i indexes/talks
      speechseq search notes.eaf --tier words --all -o hits.html
      speechseq search --text "twelve o'clock"
    """
    if not queries and not phrases:
        raise click.UsageError("expected a recording, an ELAN or Praat file, or --text PHRASE")
    if lists_all and top:
        raise click.UsageError("--all and --top are mutually exclusive")
    if min_score is not None and math.isnan(min_score):
        raise click.UsageError(f"--min-score must be a number from 0 to 1, got {min_score}")
    destination = HitOutput.from_options(format_name, output, overwrite)
    start_decoder()
    api_index = speechseq.Index(index, threads=1)
    api_index.store.open_shards()  # reports a missing or damaged index before any output
    hit_limit = None if lists_all else top or DEFAULT_TOP

    def generate_results() -> Iterator[QueryResult]:
        result_count = len(phrases)
        for phrase in phrases:
            hits = api_index.search_text(
                phrase, top=hit_limit, min_score=min_score, within=within, by_sound=not text_only
            )
            yield QueryResult(phrase, hits)
            if not (hits or destination.shows_empty_results):
                click.echo(f"{escape_unprintable(phrase)}: is in no transcript", err=True)
        if phrases and (untranscribed_count := count_untranscribed_files(api_index.store, within)):
            advice = "index with --transcribe or --transcripts"
            click.echo(
                f"No words yet for {format_count(untranscribed_count, 'recording')}; {advice}.",
                err=True,
            )
        search_options = {"top": hit_limit, "min_score": min_score, "within": within}
        batch_results = search_batch(api_index, query_groups, threads, **search_options)
        for name, query_hits, query_report in batch_results:
            for error in query_report.failures:
                report.record_failure(error)
            if query_hits is None:
                continue
            yield QueryResult(name, query_hits)
            result_count += 1
            for diagnostic in query_report.doubts:
                click.echo(f"{escape_unprintable(diagnostic.path)}: {diagnostic.cause}", err=True)
            has_good_hit = any(hit.is_good for hit in query_hits)
            if not (query_report.doubts or destination.shows_empty_results or has_good_hit):
                click.echo(f"{escape_unprintable(name)}: no good match", err=True)
        if not result_count:
            raise click.exceptions.Exit(1)  # leaves an existing output file unchanged

    with open_report() as report:
        query_groups = QueryOptions(**query_options).collect_queries(
            queries, lambda: [*api_index.durations()], report.record_failure
        )
        destination.write_results(
            generate_results(), api_index, report, has_text_queries=bool(phrases)
        )
