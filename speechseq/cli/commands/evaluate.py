"""`evaluate`: search and transcription metrics on the user's labeled recordings."""

import json
from pathlib import Path
from typing import Any

import click

from speechseq.asr.options import RecognitionOptions
from speechseq.cli import options
from speechseq.cli.asr_options import add_recognition_options
from speechseq.cli.reporting import open_report
from speechseq.formats.datasets import read_labels
lazy from speechseq.evaluation.search import evaluate_search
lazy from speechseq.evaluation.transcription import evaluate_transcription


@click.group()
def evaluate() -> None:
    """Measure search or transcription on your own labeled recordings.

    Example: speechseq evaluate transcribe text.tsv
    """


@evaluate.command("search")
@click.argument("texts", type=options.EXISTING_FILE)
@click.argument("queries", type=options.EXISTING_FILE)
@click.option(
    "-i",
    "--index",
    type=options.DIRECTORY,
    show_default="a temporary index",
    help="An index to update and search.",
)
@options.weights
@options.table_or_json
def measure_search(
    texts: Path, queries: Path, index: Path | None, weights: Path | None, format_name: str
) -> None:
    """Mean average precision, recall and false alarms.

    TEXTS is a table with the columns path and text. QUERIES has the columns path and word.

    Example: speechseq evaluate search text.tsv queries.tsv
    """
    corpus, examples = read_labels(texts), read_labels(queries, "word")
    with open_report() as report:
        metrics = evaluate_search(corpus, examples, index, weights, report)
        print_metrics(metrics.to_dict(), format_name)


@evaluate.command("transcribe")
@click.argument("texts", type=options.EXISTING_FILE)
@add_recognition_options
@options.table_or_json
def measure_transcription(texts: Path, settings: RecognitionOptions, format_name: str) -> None:
    """Word error rate. TEXTS is a table with the columns path and text.

    Example: speechseq evaluate transcribe text.tsv
    """
    labels = read_labels(texts)
    with open_report() as report:
        print_metrics(evaluate_transcription(labels, settings, report), format_name)


def print_metrics(metrics: dict[str, Any], format_name: str) -> None:
    if format_name == "json":
        click.echo(json.dumps(metrics))
        return
    for name, value in metrics.items():
        click.echo(f"{name.removeprefix('n_').replace('_', ' '):<24}{round(value, 4)}")
