"""The `recognize` stage."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from speechseq.asr.diagnostics import diagnose_transcript
from speechseq.asr.options import RecognitionOptions
from speechseq.core.report import Report
from speechseq.core.transcript import Segment, Transcript
from speechseq.filesystem.paths import path_exists
from speechseq.options import DecoderName
from speechseq.pipeline.hotwords import expand_hotword_templates
from speechseq.pipeline.inline_embedding import InlineEmbedder
from speechseq.pipeline.records import RecognizedRecording, SegmentedRecording, format_job
from speechseq.pipeline.scheduling import map_chunks
from speechseq.pipeline.stages.base import AudioStage, Requirements, RunContext
from speechseq.pipeline.stages.embed import EmbedStage
lazy from speechseq.asr.base import Recognizer
lazy from speechseq.asr.chunking import AudioChunk
lazy from speechseq.asr.fingerprint import compute_fingerprint, compute_superseded_fingerprint
lazy from speechseq.asr.postprocessing import fix_boundary_punctuation
lazy from speechseq.asr.registry import load_recognizer
lazy from speechseq.asr.word_lists import load_hotwords
lazy from speechseq.audio.buffers import SpeechSegment
lazy from speechseq.audio.crosstalk import remove_crosstalk
lazy from speechseq.embedding.model import SearchModel

type Models = tuple[Recognizer, SearchModel | None]


@dataclass
class RecognizeStage(AudioStage[Models]):
    """Transcribe the speech segments of each recording.

    Attributes:
        options: The options of the recognizer.
        fingerprint: If set, each result has a `job` and a digest, from which a sink can later
            determine whether its output is up to date.
        superseded_fingerprint: Outputs of the earlier default model have it, and are kept.
        embed_stage: Embeds the records that have `needs_embedding`, from the same decoded audio.
        decoder: If set, recognition stops after pass 1 with this decoder. It does not affect
            which models are loaded.
    """

    name = "recognize"
    progress_title = "Transcribing"
    input_type = SegmentedRecording
    output_type = RecognizedRecording

    options: RecognitionOptions
    fingerprint: str = ""
    superseded_fingerprint: str = ""
    embed_stage: EmbedStage | None = None
    decoder: DecoderName | None = field(default=None, compare=False)

    def plan_requirements(self, requirements: Requirements, context: RunContext) -> Requirements:
        return Requirements()

    def run(
        self, records: Iterable[SegmentedRecording], requirements: Requirements, context: RunContext
    ) -> Iterable[RecognizedRecording]:
        task, pending = self.apply_requirements(records, requirements)
        return context.executor.run_task(
            task, pending, context.report, is_ordered=requirements.is_ordered
        )

    def apply_requirements(
        self, records: Iterable[SegmentedRecording], requirements: Requirements
    ) -> tuple[Self, list[SegmentedRecording]]:
        """Return this stage with the required hotwords and fingerprint, and the records to run."""
        task = self
        if requirements.hotwords and self.options.decoder != "greedy":
            requested = load_hotwords(expand_hotword_templates(self.options))
            hotwords = list(dict.fromkeys([*requested, *requirements.hotwords]))
            task = replace(task, options=replace(self.options, hotwords=hotwords))
        if requirements.needs_fingerprint:
            task = task.add_fingerprint(*requirements.fingerprints)
        pending = list(records)
        if requirements.select_recordings:
            pending = requirements.select_recordings(
                pending, task.fingerprint, task.superseded_fingerprint
            )
        return task, pending

    def add_fingerprint(self, *downstream_fingerprints: str) -> Self:
        """Return the stage with its `fingerprint` set. No model is loaded."""
        fingerprint = " ".join([compute_fingerprint(self.options), *downstream_fingerprints])
        superseded = compute_superseded_fingerprint(self.options) or ""
        superseded = superseded and " ".join([superseded, *downstream_fingerprints])
        return replace(self, fingerprint=fingerprint, superseded_fingerprint=superseded)

    def make_portable(self) -> Self:
        """Also set the fingerprint, so that a worker reloads files that have changed."""
        paths: dict[str, Any] = {
            name: Path(value).absolute()
            for name in ("hotwords", "lexicon", "lm", "weights", "model")
            if isinstance(value := getattr(self.options, name), str | Path)
            and path_exists(Path(value))
        }
        return replace(
            self if self.fingerprint else self.add_fingerprint(),
            options=replace(self.options, **paths),
            embed_stage=self.embed_stage and self.embed_stage.make_portable(),
        )

    def load_models(self, threads: int) -> Models:
        recognizer = load_recognizer(expand_hotword_templates(self.options), threads)
        return recognizer, self.embed_stage.load_models(threads) if self.embed_stage else None

    def process_records(
        self, models: Models, records: Iterable[SegmentedRecording], report: Report, threads: int
    ) -> Iterator[RecognizedRecording]:
        recognizer, search_model = models
        if self.decoder:
            recognizer = recognizer.with_decoder(self.decoder)
        embedder = InlineEmbedder(search_model, threads) if search_model else None

        def split_chunks(record: SegmentedRecording) -> Iterator[AudioChunk]:
            embedded_segments = (
                embedder.iterate_segments(record) if embedder and record.needs_embedding else None
            )
            speech_segments: Iterable[SpeechSegment] = embedded_segments or record.segmenter
            if record.segmenter.channels == "auto":
                speech_segments = remove_crosstalk(speech_segments)
            return recognizer.create_chunks(speech_segments, threads)

        recognize = partial(recognizer.recognize_chunks, threads=threads)
        create_collector = list[list[Segment]]
        results = map_chunks(
            records, split_chunks, recognize, self.progress_title, report, create_collector
        )
        for record, chunk_segments in results:
            transcript = _assemble_transcript(record, chunk_segments, report)
            embedded = (
                embedder.collect_result(record) if embedder and record.needs_embedding else None
            )
            channels = record.segmenter.channels
            if self.fingerprint:
                recording = (embedded or record).recording.with_digest()
                job = format_job(record, self.fingerprint)
                yield RecognizedRecording(
                    recording, transcript, job, record.damage, embedded, channels
                )
            else:
                yield RecognizedRecording(
                    record.recording, transcript, embedded=embedded, channels=channels
                )


def _assemble_transcript(
    record: SegmentedRecording, chunk_segments: list[list[Segment]], report: Report
) -> Transcript:
    """Join the segments of all chunks in time order, and add their diagnostics to `report`."""
    segments = [segment for chunk in chunk_segments for segment in chunk]
    segments.sort(key=lambda segment: (segment.start, segment.channel))
    duration_s = round(record.segmenter.duration_s, 3)
    nonempty = fix_boundary_punctuation([segment for segment in segments if segment.text])
    transcript = Transcript(record.recording.path, duration_s, nonempty)
    report.doubts += diagnose_transcript(transcript, [s for s in segments if not s.text])
    return transcript
