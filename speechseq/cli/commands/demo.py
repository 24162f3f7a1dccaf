"""`demo`: search, transcription and tagging on a small corpus that comes with the package."""

import shlex
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import click

from speechseq.filesystem.paths import path_exists

DEMO_DIRECTORY = Path(__file__).parents[2] / "demo"
DEMO_STEPS = [
    ("Index the recordings.", "index corpus"),
    (
        'Find "lighthouse", spoken by an unseen speaker.',
        "search queries/lighthouse.opus --top 5",
    ),
    ('Search for "umbrella", which does not occur.', "search queries/umbrella.opus --top 2"),
    ("Transcribe the recordings.", "transcribe corpus"),
    (
        "Learn slots from two templates, quickly and without a pretrained encoder.",
        "train tagger trips.templates -o trips.safetensors --encoder none --hidden 32 --steps 100",
    ),
    (
        "Extract slots from speech: the same city and date, in two roles.",
        "tag trips --model trips.safetensors -f csv",
    ),
]


@click.command("demo")
@click.option(
    "--keep", type=click.Path(path_type=Path), help="Run in this new directory, and keep it."
)
@click.pass_context
def run_demo(context: click.Context, keep: Path | None) -> None:
    """Index, search, transcribe and tag a small synthetic corpus.

    The first run downloads the models, about 2.8 GB.

    Example: speechseq demo --keep playground
    """
    if keep and path_exists(keep):
        raise click.BadParameter(
            f"{keep} already exists; expected a new directory", param_hint="--keep"
        )
    main = context.find_root().command
    click.echo("The speech in this demo is synthetic: Piper voices read sentences written for it.")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory,
        chdir(
            shutil.copytree(
                DEMO_DIRECTORY,
                keep or Path(temporary_directory, "demo"),
                copy_function=shutil.copyfile,
            )
        ),
    ):
        for explanation, command in DEMO_STEPS:
            click.echo(f"\n{explanation}\n" + click.style(f"$ speechseq {command}", bold=True))
            if exit_code := main.main(shlex.split(command), "speechseq", standalone_mode=False):
                context.exit(exit_code)
