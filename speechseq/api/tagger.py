"""The `Tagger` class: intent and slot tagging of text, transcripts and recordings."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from speechseq.api.arguments import raise_unless_partial, to_string_list
from speechseq.asr.options import RecognitionOptions
from speechseq.core.report import Report
from speechseq.core.transcript import Transcript
from speechseq.errors import collect_errors
from speechseq.options import CHANNEL_MODES, ChannelMode, validate_choice
from speechseq.parallel import get_cpu_count
from speechseq.tagging.formats.readers import find_text_files, read_documents
from speechseq.tagging.results import TaggedDocument
from speechseq.tagging.tagger import TurnTagger
from speechseq.tagging.turns import Document
lazy from speechseq.asr.registry import validate_options
lazy from speechseq.pipeline.executors.local import LocalExecutor
lazy from speechseq.pipeline.runner import stream_chain
lazy from speechseq.pipeline.stages.recognize import RecognizeStage
lazy from speechseq.pipeline.stages.segment import SegmentStage
lazy from speechseq.pipeline.stages.sources import ScanStage
lazy from speechseq.pipeline.stages.tag import TagStage


class Tagger:
    """Tags with a model from `speechseq train tagger`. The recognizer is loaded on first use.

    Args:
        model: The model file.
        threads: The number of threads, by default one per CPU core.
        **options: The options of `speechseq transcribe`, such as `language="en"`.
    """

    def __init__(self, model: str | Path, *, threads: int | None = None, **options: Any) -> None:
        self._options = validate_options(RecognitionOptions(**options))
        self._tagger = TurnTagger(Path(model), threads or get_cpu_count())
        self.slot_names = self._tagger.metadata.slots

    def tag(
        self,
        *paths: str | Path,
        channels: ChannelMode = "auto",
        exclude: str | Sequence[str] = (),
        report: Report | None = None,
    ) -> Iterator[TaggedDocument]:
        """Yield a result for each line of text and each transcript, then for each recording.

        Failures are added to `report`. Without a `report`, the first failure is raised.
        """
        validate_choice("channels", channels, CHANNEL_MODES)
        report = report or Report(on_failure=raise_unless_partial)
        text_files = {
            path: find_text_files(path, to_string_list(exclude)) for path in map(Path, paths)
        }
        files = dict.fromkeys(file for matches in text_files.values() for file in matches)
        yield from self._tagger.tag_documents(_read_all_documents(files, report))
        if recordings := [path for path, matches in text_files.items() if not matches]:
            scan = ScanStage(recordings, to_string_list(exclude))
            chain = [
                scan,
                SegmentStage(channels),
                RecognizeStage(self._options),
                TagStage(self._tagger),
            ]
            for record in stream_chain(chain, report, self._executor):
                report.record_success(record.recognized.transcript.duration)
                yield record.tagged

    def tag_text(self, text: str) -> TaggedDocument:
        return self.tag_texts([text])[0]

    def tag_texts(self, texts: str | Iterable[str]) -> list[TaggedDocument]:
        """Tag `texts` in batches, which is much faster than calling `tag_text` on each."""
        lines = enumerate([texts] if isinstance(texts, str) else texts, 1)
        return list(
            self._tagger.tag_documents(Document.from_text(Path("-"), *line) for line in lines)
        )

    def tag_transcript(self, transcript: Transcript) -> TaggedDocument:
        (tagged,) = self._tagger.tag_documents([Document.from_transcript(transcript)])
        return tagged

    @cached_property
    def _executor(self) -> LocalExecutor:
        """The executor, which keeps the recognizer loaded between calls."""
        return LocalExecutor(self._tagger.threads)


def _read_all_documents(files: Iterable[Path], report: Report) -> Iterator[Document]:
    for file in files:
        with collect_errors(file, report.record_failure):
            yield from read_documents(file)
