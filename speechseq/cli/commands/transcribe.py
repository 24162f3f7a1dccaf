"""`transcribe` and `align`: speech recognition, and forced alignment of an existing transcript."""

from functools import partial
from pathlib import Path

import click

from speechseq.asr.options import RecognitionOptions
from speechseq.cli import options
from speechseq.cli.asr_options import add_recognition_options
from speechseq.cli.output_options import create_policy
from speechseq.cli.reporting import open_report
from speechseq.filesystem.paths import is_confirmed, is_directory
from speechseq.options import ChannelMode, SubtitleOptions
from speechseq.progress import escape_unprintable
lazy from speechseq.pipeline.executors.local import LocalExecutor
lazy from speechseq.pipeline.runner import run_chain, stream_chain
lazy from speechseq.pipeline.stages.align import AlignStage
lazy from speechseq.pipeline.stages.recognize import RecognizeStage
lazy from speechseq.pipeline.stages.segment import SegmentStage
lazy from speechseq.pipeline.stages.sources import ScanStage
lazy from speechseq.pipeline.stages.write import WriteStage

MAX_EXCERPT_CHARACTERS = 200


@click.command("transcribe")
@click.argument("paths", nargs=-1, required=True, type=options.ANY_PATH)
@options.transcript_output_options
@add_recognition_options
@options.channels
@options.exclude
@options.cluster
@options.threads
def transcribe_recordings(
    paths: tuple[Path, ...],
    output: Path | None,
    formats: str,
    subtitles: SubtitleOptions,
    overwrite: bool,
    settings: RecognitionOptions,
    channels: ChannelMode,
    exclude: tuple[str, ...],
    cluster: str | None,
    threads: int,
) -> None:
    """Transcribe speech, with a timestamp and a confidence for each word.

    With -o, recordings whose outputs are up to date are skipped.

    Example: speechseq transcribe talks/ -o transcripts -f txt,srt,json
    """
    has_headings = len(paths) > 1 or is_confirmed(is_directory, paths[0])
    write_stage = WriteStage(
        output, formats, create_policy(overwrite), has_headings=has_headings, subtitles=subtitles
    )
    chain = [
        ScanStage(paths, exclude),
        SegmentStage(channels),
        RecognizeStage(settings),
        write_stage,
    ]
    with open_report("Transcribed") as report:
        run_chain(chain, report, threads, cluster)


@click.command("align")
@click.argument("recording", type=options.EXISTING_FILE)
@click.argument("text", type=options.EXISTING_FILE)
@partial(options.transcript_output_options, formats="json")
@partial(add_recognition_options, omit=("translate", "decoder", "lexicon"))
@options.channels
@options.threads
def align_transcript(
    recording: Path,
    text: Path,
    output: Path | None,
    formats: str,
    subtitles: SubtitleOptions,
    overwrite: bool,
    settings: RecognitionOptions,
    channels: ChannelMode,
    threads: int,
) -> None:
    """Align an existing transcript with its recording, and report where they differ.

    TEXT is plain text, srt, vtt, or the json of `transcribe`.

    Example: speechseq align interview.mp3 interview.txt -o timed -f eaf,srt
    """
    policy = create_policy(overwrite)
    write_stage = WriteStage(
        output, formats, policy, has_headings=False, skips_current=False, subtitles=subtitles
    )
    chain = [
        ScanStage([recording]),
        SegmentStage(channels),
        RecognizeStage(settings),
        AlignStage(text),
        write_stage,
    ]
    with open_report("Aligned") as report:
        for record in stream_chain(chain, report, LocalExecutor(threads)):
            for disagreement in record.transcript.disagreements:
                reference, hypothesis = (
                    _shorten_text(disagreement.written),
                    _shorten_text(disagreement.heard),
                )
                span = f"{disagreement.start:.1f}-{disagreement.end:.1f} s"
                message = f'differs at {span}: written "{reference}", heard "{hypothesis}"'
                click.echo(message, err=True)


def _shorten_text(text: str) -> str:
    half = MAX_EXCERPT_CHARACTERS // 2
    return escape_unprintable(
        text if len(text) <= MAX_EXCERPT_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
    )
