"""`run` and its stages. Each command only parses options; the chain runs once all are known.

A command returns its stage, and its return annotation names the class. Errors suggest missing
stages from those annotations.
"""

from pathlib import Path
from typing import get_type_hints

import click

from speechseq.asr.options import RecognitionOptions
from speechseq.cli import options
from speechseq.cli.asr_options import add_recognition_options
from speechseq.cli.commands.tag import model_option
from speechseq.cli.output_options import list_inputs, overwrite_option
from speechseq.cli.reporting import open_report
from speechseq.formats.transcript.writers import FORMATS
from speechseq.options import TAG_FORMATS, ChannelMode, SubtitleOptions
from speechseq.pipeline.output.policy import OutputPolicy
lazy from speechseq.pipeline.index_stages import StoreStage
lazy from speechseq.pipeline.runner import run_chain
lazy from speechseq.pipeline.stages.base import OutputStage, Stage
lazy from speechseq.pipeline.stages.embed import EmbedStage
lazy from speechseq.pipeline.stages.recognize import RecognizeStage
lazy from speechseq.pipeline.stages.save import SaveStage
lazy from speechseq.pipeline.stages.segment import SegmentStage
lazy from speechseq.pipeline.stages.sources import LoadStage, ScanStage
lazy from speechseq.pipeline.stages.tag import TagStage
lazy from speechseq.pipeline.stages.write import WriteStage

MANIFEST = click.Path(path_type=Path, dir_okay=False, allow_dash=True)


@click.group(chain=True)
@options.cluster
@options.threads
def run(cluster: str | None, threads: int) -> None:
    """Chain the stages yourself. A stage's options come before its argument.

    \b
    Examples:
      speechseq run scan talks/ segment embed store -i indexes/talks
      speechseq run scan talks/ segment save speech.jsonl
      speechseq run load speech.jsonl recognize write -f json
      speechseq run scan calls/ segment recognize tag --model orders.safetensors write -f csv
    """


@run.result_callback()
def run_stages(stages: list[Stage], cluster: str | None, threads: int) -> None:
    input_stages = [stage for stage in stages if not isinstance(stage, OutputStage)]
    inputs = [path for stage in input_stages for path in list_inputs(vars(stage))]
    for stage in stages:
        if isinstance(stage, OutputStage):
            stage.protect_inputs(inputs)
    stage_classes = [
        get_type_hints(command.callback)["return"] for command in run.commands.values()
    ]
    with open_report("Processed") as report:
        run_chain(stages, report, threads, cluster, stage_classes)


@run.command("scan")
@click.argument("path", type=options.ANY_PATH)
@options.exclude
def create_scan_stage(path: Path, exclude: tuple[str, ...]) -> ScanStage:
    """Find the recordings in a file or directory. Repeat the stage for more paths."""
    return ScanStage([path], exclude)


@run.command("load")
@click.argument("path", type=MANIFEST)
def create_load_stage(path: Path) -> LoadStage:
    """Read a manifest; - is standard input."""
    return LoadStage(path)


@run.command("segment")
@options.channels
def create_segment_stage(channels: ChannelMode) -> SegmentStage:
    """Split recordings into speech segments."""
    return SegmentStage(channels)


@run.command("embed")
@options.weights
def create_embed_stage(weights: Path | None) -> EmbedStage:
    """Compute frame and window embeddings."""
    return EmbedStage(weights)


@run.command("store")
@options.index
@options.replace
@options.restore
def create_store_stage(index: Path, replace: bool, restore: bool) -> StoreStage:
    """Write the embeddings to an index."""
    return StoreStage(index, replace, restore)


@run.command("recognize")
@add_recognition_options
def create_recognize_stage(settings: RecognitionOptions) -> RecognizeStage:
    """Transcribe the speech, with word timestamps."""
    return RecognizeStage(settings)


@run.command("tag")
@model_option
def create_tag_stage(tagger: Path) -> TagStage:
    """Predict the label and the slots of each turn."""
    return TagStage(tagger)


@run.command("write")
@click.option(
    "-o",
    "--output",
    type=options.DIRECTORY,
    show_default="standard output",
    help="The output directory.",
)
@click.option(
    "-f",
    "--format",
    "formats",
    metavar="LIST",
    show_default="txt; json after tag",
    help=f"Comma-separated formats: {', '.join(FORMATS)}. After tag: {', '.join(TAG_FORMATS)}.",
)
@options.subtitle_options
@overwrite_option
def create_write_stage(
    output: Path | None, formats: str | None, subtitles: SubtitleOptions, overwrite: bool
) -> WriteStage:
    """Write transcripts, or tags."""
    policy = OutputPolicy("run write", overwrite=overwrite)
    return WriteStage(output, formats or None, policy, subtitles=subtitles)


@run.command("save")
@click.argument("path", type=MANIFEST)
@overwrite_option
def create_save_stage(path: Path, overwrite: bool) -> SaveStage:
    """Write the results so far to a manifest; - is standard output."""
    return SaveStage(path, OutputPolicy("run save", overwrite=overwrite))
