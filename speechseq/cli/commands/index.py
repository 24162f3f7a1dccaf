"""`index`, `info` and `remove`: update, inspect and prune an index."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

import speechseq
from speechseq.asr.options import RecognitionOptions
from speechseq.cli import options
from speechseq.cli.asr_options import add_recognition_options, split_weights
from speechseq.cli.reporting import format_count, open_report
from speechseq.formats.delimited import format_relative_path
from speechseq.progress import escape_unprintable
lazy from speechseq.index.inspection import IndexInfo
lazy from speechseq.index.layout import MARKS_FILE

MAX_LISTED_MISSING = 10
PENDING_REMOVAL_NOTICE = (
    "  a removal is pending: its data is still on disk; run `remove` or `index` to complete it"
)


@click.command("info")
@options.index
@click.option("--check", is_flag=True, help="Verify the whole index, and list any damaged files.")
@click.option("--files", "lists_files", is_flag=True, help="List its recordings, one per line.")
@options.table_or_json
def show_info(index: Path, check: bool, lists_files: bool, format_name: str) -> None:
    """Show an index's hours, files, failures and size.

    Example: speechseq info -i indexes/talks --check
    """
    api_index = speechseq.Index(index)
    if check:
        if damaged := api_index.check():
            for path in damaged:
                click.echo(f"damaged: {escape_unprintable(format_relative_path(path))}", err=True)
            raise click.ClickException(_format_repair_advice(damaged))
        click.echo("No part is damaged.", err=True)
    index_info = api_index.info()
    if format_name == "json":
        click.echo(json.dumps(_serialize_info(index_info, lists_files=lists_files)))
    else:
        lines = (
            map(format_relative_path, index_info.files)
            if lists_files
            else _format_info_table(index_info)
        )
        for line in lines:
            click.echo(escape_unprintable(line))


def _format_repair_advice(damaged_paths: list[Path]) -> str:
    """`index` repairs every file but the marks, whose check prints its own advice."""
    names = {path.name for path in damaged_paths}
    if names == {MARKS_FILE}:
        return "the marks are damaged, and `index` cannot repair them"
    repairable = "everything but the marks" if MARKS_FILE in names else "it"
    return f"the index is damaged; run `index` again to repair {repairable}"


def _serialize_info(info: IndexInfo, *, lists_files: bool) -> dict[str, Any]:
    """Return the object that `info -f json` prints."""
    return {
        "files": [format_relative_path(path) for path in info.files]
        if lists_files
        else len(info.files),
        "hours": info.hours,
        "size_bytes": info.size_bytes,
        "failures": [
            {"path": format_relative_path(error.path), "cause": error.cause}
            for error in info.failures
        ],
        "missing": [format_relative_path(path) for path in info.missing],
        "n_removed": info.n_removed,
        "format": info.format,
        "model": info.model,
        "n_with_words": info.n_with_words,
        "is_removal_pending": info.is_removal_pending,
    }


def _format_info_table(index_info: IndexInfo) -> list[str]:
    lines = [
        f"files     {len(index_info.files):,}",
        f"words     {index_info.n_with_words:,} of {len(index_info.files):,} files",
        f"hours     {index_info.hours:,.2f}",
        f"size      {index_info.size_bytes / 1e6:,.1f} MB",
        f"format    {index_info.format}",
        f"model     {index_info.model}",
        f"removed   {index_info.n_removed:,}",
        *([PENDING_REMOVAL_NOTICE] if index_info.is_removal_pending else []),
        f"missing   {len(index_info.missing):,}",
        *(f"  {format_relative_path(path)}" for path in index_info.missing[:MAX_LISTED_MISSING]),
    ]
    if len(index_info.missing) > MAX_LISTED_MISSING:
        lines.append("  and more; -f json lists them all")
    lines.append(f"failures  {len(index_info.failures):,}")
    return lines + [
        f"  {format_relative_path(error.path)}: {error.cause}" for error in index_info.failures
    ]


@click.command("remove")
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False))
@options.index
@click.option(
    "--missing",
    is_flag=True,
    help="Only drop the files that are missing from these directories. They can be reindexed.",
)
def remove_recordings(paths: tuple[str, ...], index: Path, missing: bool) -> None:
    """Remove recordings from an index permanently. The audio files are not modified.

    `index` then skips them, under any name, unless it is given --restore. If `adapt` trained the
    index's model on them, the rest is reindexed with the default model.

    Example: speechseq remove recordings/withdrawn/ -i indexes/talks
    """
    with open_report() as report:
        result = speechseq.Index(index).remove(*paths, missing=missing)
        for error in result.failures:
            report.record_failure(error)
        click.echo(f"Removed {format_count(len(result.removed), 'recording')}.", err=True)


@click.command("index")
@click.argument("paths", nargs=-1, required=True, type=options.ANY_PATH)
@options.index
@options.channels
@options.exclude
@options.replace
@options.restore
@click.option(
    "--weights",
    type=options.EXISTING_FILE,
    multiple=True,
    help="Custom weights from `speechseq train`, for search or --transcribe. Repeat for both.",
)
@click.option("--transcribe", is_flag=True, help="Also store transcripts, for `search --text`.")
@click.option(
    "--transcripts",
    type=options.EXISTING_DIRECTORY,
    help="Import transcripts from this directory, laid out as by `transcribe -o`.",
)
@partial(add_recognition_options, omit=("weights", "translate"))
@options.cluster
@options.threads
def index_recordings(
    paths: tuple[Path, ...],
    index: Path,
    threads: int,
    transcribe: bool,
    settings: RecognitionOptions,
    **add_options: Any,
) -> None:
    """Make recordings searchable. Run it again to add new files and update changed ones.

    Example: speechseq index recordings/ -i indexes/talks
    """
    add_options["weights"], settings = split_weights(add_options["weights"], settings)
    if not transcribe and settings != RecognitionOptions():
        raise click.UsageError("recognition options require --transcribe")
    add_options["transcribe"] = asdict(settings) if transcribe else False
    with open_report("Indexed") as report:
        speechseq.Index(index, threads=threads).add(*paths, report=report, **add_options)
