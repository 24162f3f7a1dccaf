"""`terms` and `adapt`: spoken term discovery, and model adaptation."""

from pathlib import Path

import click

import speechseq
from speechseq.cli import options
from speechseq.cli.hit_output import HitOutput, hit_options
from speechseq.cli.reporting import format_count, open_report
from speechseq.limits import MAX_TERM_MIN_LENGTH_S, MAX_TERMS, MAX_TOP
from speechseq.search.export.tables import QueryResult


@click.command("terms")
@options.index
@click.option("--count", type=click.IntRange(1, MAX_TERMS), default=50, help="Terms to list.")
@click.option("--top", type=click.IntRange(2, MAX_TOP), default=20, help="Hits per term.")
@click.option(
    "--min-length",
    type=click.FloatRange(0, MAX_TERM_MIN_LENGTH_S, min_open=True),
    default=0.4,
    metavar="SECONDS",
    help="Omit shorter terms.",
)
@options.within
@hit_options
@options.threads
def discover_terms(
    index: Path,
    count: int,
    top: int,
    min_length: float,
    within: tuple[str, ...],
    format_name: str | None,
    output: Path | None,
    overwrite: bool,
    threads: int,
) -> None:
    """List the words and phrases that recur in an index, in any language, with no transcript.

    Example: speechseq terms -i indexes/talks -o terms.html
    """
    destination = HitOutput.from_options(format_name, output, overwrite)
    api_index = speechseq.Index(index, threads=threads)
    with open_report() as report:
        term_hits = api_index.terms(count, top=top, min_length=min_length, within=within)
        if not term_hits:
            click.echo("Nothing recurs clearly; try a smaller --min-length.", err=True)
        results = (
            QueryResult(f"term {number:0{len(str(count))}}", hits)
            for number, hits in enumerate(term_hits, 1)
        )
        destination.write_results(results, api_index, report, has_text_queries=False)


@click.command("adapt")
@click.argument("annotations", nargs=-1, type=options.EXISTING_FILE)
@options.index
@click.option("--tier", help="The tier whose annotations are single words.")
@click.option("--reset", is_flag=True, help="Revert to the model that comes with speechseq.")
@options.threads
def adapt_model(
    annotations: tuple[Path, ...], index: Path, tier: str | None, reset: bool, threads: int
) -> None:
    """Fine-tune an index's model on its recordings, and reindex them if it improves.

    It needs no labels, but uses your marks from `serve` and the words of any ELAN or Praat files
    given. The index stays searchable meanwhile, and an interrupted run resumes.

    Example: speechseq adapt -i indexes/fieldwork notes/*.eaf --tier words
    """
    if tier and not annotations:
        raise click.UsageError(f"--tier {tier!r} requires ELAN or Praat files, got none")
    if reset and annotations:
        raise click.UsageError(f"--reset takes no annotation files, got {len(annotations)}")
    api_index = speechseq.Index(index, threads=threads)
    with open_report() as report:
        if reset:
            api_index.reset(report=report)
        else:
            api_index.adapt(*annotations, tier=tier, report=report)
        if report.n_done:
            click.echo(f"Indexed {format_count(report.n_done, 'recording')} again.", err=True)
