"""The `Transcriber` class: speech recognition and transcript alignment."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from speechseq.api.arguments import raise_unless_partial, to_string_list
from speechseq.asr.options import RecognitionOptions
from speechseq.core.report import Report
from speechseq.core.transcript import Transcript
from speechseq.errors import InputError
from speechseq.filesystem.paths import is_confirmed, is_directory
from speechseq.options import CHANNEL_MODES, DECODERS, ChannelMode, DecoderName, validate_choice
from speechseq.parallel import get_cpu_count
from speechseq.pipeline.executors.local import LocalExecutor
from speechseq.pipeline.runner import stream_chain
from speechseq.pipeline.stages.align import AlignStage
from speechseq.pipeline.stages.base import Stage
from speechseq.pipeline.stages.recognize import RecognizeStage
from speechseq.pipeline.stages.segment import SegmentStage
from speechseq.pipeline.stages.sources import ScanStage


class Transcriber:
    """Transcribes and aligns recordings, with models that are loaded once.

    Args:
        threads: The number of threads, by default one per CPU core.
        **options: The options of `speechseq transcribe`, such as `language="en,es"`.
    """

    def __init__(self, *, threads: int | None = None, **options: Any) -> None:
        self._options = RecognitionOptions(**options)
        self._executor = LocalExecutor(threads or get_cpu_count())
        self._executor.model_cache.load_models(
            RecognizeStage(self._options), self._executor.threads
        )

    def transcribe(
        self,
        *paths: str | Path,
        decoder: DecoderName | None = None,
        channels: ChannelMode = "auto",
        exclude: str | Sequence[str] = (),
        report: Report | None = None,
    ) -> Iterator[Transcript]:
        """Yield the transcript of each recording in the files and directories `paths`, in order.

        Failures are added to `report`. Without a `report`, the first failure is raised. If
        `decoder` is given, recognition stops after pass 1.
        """
        validate_choice("decoder", decoder or "hybrid", DECODERS)
        scan = ScanStage([Path(path) for path in paths], to_string_list(exclude))
        yield from self._run_stages(scan, channels, decoder, [], report)

    def align(
        self, path: str | Path, text: str | Path, *, channels: ChannelMode = "auto"
    ) -> Transcript:
        """Align the text file `text` to the recording `path`, and return the timed transcript."""
        scan = ScanStage([Path(_reject_directory(path))])
        (transcript,) = self._run_stages(scan, channels, None, [AlignStage(Path(text))], None)
        return transcript

    def _run_stages(
        self,
        scan: ScanStage,
        channels: ChannelMode,
        decoder: DecoderName | None,
        later_stages: list[Stage],
        report: Report | None,
    ) -> Iterator[Transcript]:
        validate_choice("channels", channels, CHANNEL_MODES)
        report = report or Report(on_failure=raise_unless_partial)
        chain = [
            scan,
            SegmentStage(channels),
            RecognizeStage(self._options, decoder=decoder),
            *later_stages,
        ]
        for record in stream_chain(chain, report, self._executor):
            report.record_success(record.transcript.duration)
            yield record.transcript


def transcribe(
    path: str | Path,
    *,
    decoder: DecoderName | None = None,
    channels: ChannelMode = "auto",
    **options: Any,
) -> Transcript:
    """Transcribe one file. Without `options`, the models stay loaded for later calls."""
    transcriber = _get_transcriber(options)
    (transcript,) = transcriber.transcribe(
        _reject_directory(path), decoder=decoder, channels=channels
    )
    return transcript


def align(
    path: str | Path, text: str | Path, *, channels: ChannelMode = "auto", **options: Any
) -> Transcript:
    """Align the text file `text` to the recording `path`; see `Transcriber.align`."""
    return _get_transcriber(options).align(path, text, channels=channels)


def _get_transcriber(options: dict[str, Any]) -> Transcriber:
    return Transcriber(**options) if options else _get_default_transcriber()


@cache
def _get_default_transcriber() -> Transcriber:
    return Transcriber()


def _reject_directory(path: str | Path) -> str | Path:
    if is_confirmed(is_directory, Path(path)):
        raise InputError(path, "is a directory; use Transcriber().transcribe for directories")
    return path
