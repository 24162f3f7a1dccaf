"""`tag`: intent classification and slot filling."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from speechseq.asr.options import RecognitionOptions
from speechseq.cli import options
from speechseq.cli.asr_options import add_recognition_options
from speechseq.cli.output_options import create_checked_policy, overwrite_option
from speechseq.cli.reporting import open_report
from speechseq.options import TAG_FORMATS, ChannelMode
lazy from speechseq.api.tagger import Tagger
lazy from speechseq.tagging.formats.readers import find_text_files
lazy from speechseq.tagging.formats.writers import render_header, render_result

model_option = click.option(
    "--model",
    "tagger",
    type=options.EXISTING_FILE,
    required=True,
    help="A model from `speechseq train tagger`.",
)


@click.command("tag")
@click.argument("paths", nargs=-1, required=True, type=options.ANY_PATH)
@model_option
@click.option(
    "-f",
    "--format",
    "format_name",
    type=click.Choice(TAG_FORMATS, case_sensitive=False),
    show_default="by the extension of -o, or json",
)
@click.option(
    "-o",
    "--output",
    type=options.NEW_FILE,
    show_default="standard output",
    help="The file to write.",
)
@overwrite_option
@partial(add_recognition_options, omit=("model", "weights"))
@options.channels
@options.exclude
@options.threads
def tag_inputs(
    paths: tuple[Path, ...],
    tagger: Path,
    format_name: str | None,
    output: Path | None,
    overwrite: bool,
    settings: RecognitionOptions,
    channels: ChannelMode,
    exclude: tuple[str, ...],
    threads: int,
) -> None:
    """Predict the label and the slots of each turn in recordings, transcripts or text.

    Each line of a text file is tagged separately; - is standard input.

    Example: speechseq tag calls/ --model orders.safetensors -f csv
    """
    format_name = format_name or _infer_format(output)
    text_files = (
        [file for path in paths for file in find_text_files(path, exclude)] if output else []
    )
    policy = create_checked_policy(output, overwrite, text_files)
    asr_options = {key: value for key, value in asdict(settings).items() if key != "model"}
    model = Tagger(tagger, threads=threads, **asr_options)
    with open_report() as report, policy.open_output(output) as file:
        file.write(render_header(format_name, model.slot_names))
        result = None
        for result in model.tag(*paths, channels=channels, exclude=exclude, report=report):
            file.write(render_result(result, format_name, model.slot_names))
            if result.line is None:
                file.flush()
        if output and report.failures and result is None:
            raise click.ClickException(f"nothing was tagged, so {output} was not written")


def _infer_format(output: Path | None) -> str:
    extension = output.suffix[1:].lower() if output else ""
    if extension not in ("", "jsonl", *TAG_FORMATS):
        message = (
            f"the extension must be one of .{', .'.join(TAG_FORMATS)}, got .{extension}; "
            "or name the format with -f"
        )
        raise click.BadParameter(message, param_hint="--output")
    return extension if extension in TAG_FORMATS else "json"
