"""`plot`: figures of the embedding space, of a DTW path, and of a span's spectrogram."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from speechseq.asr.options import RecognitionOptions
from speechseq.cli import options
from speechseq.cli.asr_options import add_recognition_options
from speechseq.cli.commands.search import parse_span
from speechseq.cli.output_options import create_checked_policy, overwrite_option
from speechseq.cli.reporting import open_report
from speechseq.core.hits import GOOD_SCORE
from speechseq.limits import MAX_TOP
from speechseq.options import get_image_format
from speechseq.progress import escape_unprintable
lazy from speechseq import plots

span_option = partial(click.option, "--at", callback=parse_span, metavar="START-END")
channel_option = partial(click.option, "--channel", type=click.IntRange(0))


@click.group()
def plot() -> None:
    """Draw the embeddings, a match or a spectrogram, as png, svg or pdf.

    Example: speechseq plot map -i indexes/talks -o map.pdf
    """


def _validate_image_path(_context: click.Context, _option: click.Parameter, path: Path) -> Path:
    get_image_format(path)
    return path


def image_output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    dpi = click.option("--dpi", type=click.IntRange(30, 600), default=300, help="Dots per inch.")
    output = click.option(
        "-o",
        "--output",
        type=options.NEW_FILE,
        required=True,
        callback=_validate_image_path,
        help="The png, svg or pdf file to write.",
    )
    return output(overwrite_option(dpi(command)))


@plot.command("map")
@click.argument("examples", nargs=-1, type=options.ANY_PATH)
@options.index
@image_output_options
@click.option("--word", "words", multiple=True, help="Color this word. Repeatable.")
@click.option("--tier", help="The ELAN or Praat tier whose annotations are the examples.")
@options.within
@click.option(
    "--min-score", type=float, default=GOOD_SCORE, help="Color hits with at least this score."
)
@click.option("--points", type=int, default=800, help="The number of spans to sample.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**31),
    default=0,
    help="The seed of the sample and the layout.",
)
def plot_embedding_map(
    index: Path, output: Path, overwrite: bool, dpi: int, **plot_options: Any
) -> None:
    """Map an index's embeddings in two dimensions, where similar-sounding words cluster.

    It colors the most frequent words, if the index has transcripts; or each --word; or the good
    hits of EXAMPLES, which are clips, directories of clips, or ELAN and Praat files.

    Example: speechseq plot map -i indexes/talks -o map.pdf
    """
    policy = create_checked_policy(output, overwrite)
    with open_report() as report:
        plots.save(
            plots.embedding_map(index, report=report, **plot_options), output, dpi, policy=policy
        )
        for diagnostic in report.doubts:
            click.echo(f"{escape_unprintable(diagnostic.path)}: {diagnostic.cause}", err=True)


@plot.command("dtw")
@click.argument("query", type=options.EXISTING_FILE)
@options.index
@image_output_options
@click.option("--rank", type=click.IntRange(1, MAX_TOP), default=1, help="The rank of the hit.")
@span_option(help="Use this span of the query's file.")
@channel_option(help="The query's channel, from 0.")
def plot_dtw_path(
    index: Path, output: Path, overwrite: bool, dpi: int, **plot_options: Any
) -> None:
    """Plot the DTW path between a query and one of its hits.

    Example: speechseq plot dtw word.wav --rank 2 -o path.svg
    """
    policy = create_checked_policy(output, overwrite)
    plots.save(plots.dtw_path(index, **plot_options), output, dpi, policy=policy)


@plot.command("spectrogram")
@click.argument("recording", type=options.EXISTING_FILE)
@image_output_options
@span_option(show_default="all, up to 30 s", help="The span to show.")
@channel_option(show_default="the loudest", help="The channel, from 0.")
@click.option(
    "--max-hz", type=click.IntRange(500, 8000), default=8000, help="The maximum frequency."
)
@click.option("-i", "--index", type=options.DIRECTORY, help="Take the words from this index.")
@click.option(
    "--transcript",
    type=options.EXISTING_FILE,
    help="Take the words from this json, eaf, TextGrid, srt or vtt.",
)
@click.option("--no-words", is_flag=True, help="Omit the words.")
@partial(add_recognition_options, omit=("translate",))
@options.threads
def plot_spectrogram(
    output: Path,
    overwrite: bool,
    dpi: int,
    no_words: bool,
    settings: RecognitionOptions,
    **plot_options: Any,
) -> None:
    """Plot a span's waveform and spectrogram, with its words (recognized by default).

    Example: speechseq plot spectrogram talk.wav --at 12.3-15 --transcript talk.eaf -o span.png
    """
    policy = create_checked_policy(output, overwrite)
    plots.save(
        plots.spectrogram(words=not no_words, **plot_options, **asdict(settings)),
        output,
        dpi,
        policy=policy,
    )
