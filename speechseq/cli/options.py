"""Options that several commands and stages share."""

import math
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from speechseq.cli.output_options import overwrite_option
from speechseq.formats.transcript.writers import FORMATS
from speechseq.models.config import CELLS, CellName
from speechseq.options import (
    CHANNEL_MODES,
    DEFAULT_INDEX,
    DEFAULT_SUBTITLE_OPTIONS,
    SubtitleOptions,
)
from speechseq.parallel import get_cpu_count

Command = Callable[..., Any]

# Not validated by click, so that one unreadable input does not abort the whole command.
ANY_PATH = click.Path(path_type=Path, readable=False)
DIRECTORY = click.Path(path_type=Path, file_okay=False)
NEW_FILE = click.Path(path_type=Path, dir_okay=False)
EXISTING_FILE = click.Path(path_type=Path, dir_okay=False, exists=True)
EXISTING_DIRECTORY = click.Path(path_type=Path, file_okay=False, exists=True)

index = click.option(
    "-i", "--index", type=DIRECTORY, default=DEFAULT_INDEX, help="The index directory."
)
channels = click.option(
    "--channels",
    type=click.Choice(CHANNEL_MODES, case_sensitive=False),
    default="auto",
    help="auto drops silent and duplicate channels, and processes the others separately.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(1, 256),
    default=get_cpu_count,
    show_default="all cores",
    help="The number of threads.",
)
exclude = click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    help="Skip matching files and directories, such as '*.mp4' or drafts. Repeatable.",
)
within = click.option(
    "--in",
    "within",
    multiple=True,
    metavar="DIR|PATTERN",
    help="Only these recordings, such as talks/2019 or '*.mp3'. Repeatable.",
)
cluster = click.option(
    "--cluster", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."
)
replace = click.option(
    "--replace",
    is_flag=True,
    help="Reindex changed files even if their directory appears to be a different card or disk.",
)
restore = click.option("--restore", is_flag=True, help="Also index files that `remove` excluded.")
table_or_json = click.option(
    "-f", "--format", "format_name", type=click.Choice(["table", "json"]), default="table"
)
weights = click.option(
    "--weights", type=EXISTING_FILE, help="Custom weights, from `speechseq train`."
)


def subtitle_options(command: Command) -> Command:
    """Add `--line-length` and `--cue-duration`, which `command` receives as `subtitles`."""

    @click.option(
        "--line-length",
        default=DEFAULT_SUBTITLE_OPTIONS.line_length,
        metavar="N",
        help="The most characters in a line of subtitles.",
    )
    @click.option(
        "--cue-duration",
        default=DEFAULT_SUBTITLE_OPTIONS.cue_duration_s,
        metavar="SECONDS",
        help="The longest that a subtitle is shown.",
    )
    @wraps(command)
    def call_with_subtitles(line_length: int, cue_duration: float, **parameters: Any) -> Any:
        return command(subtitles=SubtitleOptions(line_length, cue_duration), **parameters)

    return call_with_subtitles


def transcript_output_options(command: Command, formats: str = "txt") -> Command:
    """Add `--output`, `--format` with the default `formats`, and the other output options."""
    for option in (
        overwrite_option,
        subtitle_options,
        click.option(
            "-f",
            "--format",
            "formats",
            default=formats,
            metavar="LIST",
            help=f"Comma-separated formats: {', '.join(FORMATS)}.",
        ),
        click.option(
            "-o",
            "--output",
            type=DIRECTORY,
            show_default="standard output",
            help="The output directory.",
        ),
    ):
        command = option(command)
    return command


def _reject_nan(_context: click.Context, _option: click.Parameter, value: float) -> float:
    if math.isnan(value):  # NaN passes `FloatRange`, and would propagate to every weight
        raise click.BadParameter(f"expected a number above 0, got {value}")
    return value


def cell_options(cell: CellName) -> Callable[[Command], Command]:
    """Return a decorator that adds the recurrent network's options, with `cell` as the default."""
    options = [
        click.option("--cell", type=click.Choice(CELLS, case_sensitive=False), default=cell),
        click.option("--depth", type=click.IntRange(1, 8), default=1, help="Recurrent layers."),
        click.option(
            "--direction",
            type=click.Choice(["both", "forward"], case_sensitive=False),
            default="both",
            help="Bidirectional or forward only.",
        ),
        click.option(
            "--clip",
            type=click.FloatRange(0, min_open=True),
            default=2.0,
            callback=_reject_nan,
            help="The maximum gradient norm.",
        ),
    ]

    def add_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options
