"""The `store` stage, alone and fused with its neighbors."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from speechseq.core.report import Report
from speechseq.embedding.records import EmbeddedRecording
from speechseq.pipeline.records import RecognizedRecording, SegmentedRecording
from speechseq.pipeline.stages.base import Requirements, RunContext, Stage
from speechseq.pipeline.stages.embed import EmbedStage
from speechseq.pipeline.stages.recognize import RecognizeStage
lazy from speechseq.index.ingestion import IngestionPlanner
lazy from speechseq.pipeline.removal import complete_pending_removal, open_index_writer
lazy from speechseq.pipeline.transcript_import.importer import update_transcripts


@dataclass
class StoreStage(Stage):
    """Add embeddings to the directory `index`. The flags are options of `speechseq index`."""

    name = "store"
    input_type = EmbeddedRecording
    output_type = None

    index: Path
    replace: bool = False
    restore: bool = False

    def fuse_neighbors(self, stages: list[Stage]) -> list[Stage]:
        """Merge with a preceding `embed`, and then also with a following `recognize`."""
        stage_index = next(i for i, stage in enumerate(stages) if stage is self)
        match stages[:stage_index], stages[stage_index + 1 :]:
            case [*before, EmbedStage() as embed], [RecognizeStage() as recognize, *after]:
                return [*before, EmbedStoreRecognizeStage(embed, self, recognize), *after]
            case [*before, EmbedStage() as embed], after:
                return [*before, EmbedStoreStage(embed, self), *after]
        return stages

    def plan_requirements(self, requirements: Requirements, context: RunContext) -> Requirements:
        """An upstream `embed` opens the index, because it must use the index's weights."""
        self._update: IndexUpdate | None = None

        def resolve_weights(weights: Path | None) -> Path:
            self._update = IndexUpdate(self, weights, context, context.report)
            return self._update.writer.reader.weights.path

        return Requirements(resolve_weights=resolve_weights)

    def run(
        self, records: Iterable[EmbeddedRecording], requirements: Requirements, context: RunContext
    ) -> tuple[()]:
        update = self._update or IndexUpdate(self, None, context, context.report)
        for record in records:
            if update.planner.select_files_to_embed([(record.recording, record.selection)]):
                update.writer.add_recording(record)
        return ()

    def handle_empty_input(self, context: RunContext) -> None:
        complete_pending_removal(
            self.index, context.executor.threads, context.report.record_failure
        )


@dataclass
class EmbedStoreStage(Stage):
    """`embed store`, which decodes only new and changed recordings, and identical copies once.

    It then adds transcripts, from `transcript_directory` or else by `recognize_stage`.
    """

    name = "embed store"
    input_type = SegmentedRecording
    output_type = None

    embed_stage: EmbedStage
    store_stage: StoreStage
    transcript_directory: Path | None = None
    recognize_stage: RecognizeStage | None = None

    def run(
        self, records: Iterable[SegmentedRecording], requirements: Requirements, context: RunContext
    ) -> tuple[()]:
        records = list(records)
        update = IndexUpdate(self.store_stage, self.embed_stage.weights, context, context.report)
        update.add_recordings(update.select_recordings(records), is_ordered=False)
        update.add_copies(records, is_ordered=False)
        if self.transcript_directory or self.recognize_stage:
            update.writer.commit()
            update.writer.update_transcripts()
            task = self.recognize_stage.add_fingerprint() if self.recognize_stage else None
            run_task = partial(context.executor.run_task, is_ordered=False)
            update_transcripts(
                records,
                update.writer.reader,
                context.report,
                self.transcript_directory,
                task,
                run_task,
            )
        return ()

    def handle_empty_input(self, context: RunContext) -> None:
        self.store_stage.handle_empty_input(context)


@dataclass
class EmbedStoreRecognizeStage(Stage):
    """`embed store recognize`, which decodes each recording once for both models."""

    name = "embed store recognize"
    input_type = SegmentedRecording
    output_type = RecognizedRecording

    embed_stage: EmbedStage
    store_stage: StoreStage
    recognize_stage: RecognizeStage

    def run(
        self, records: Iterable[SegmentedRecording], requirements: Requirements, context: RunContext
    ) -> Iterator[RecognizedRecording]:
        records, is_ordered = list(records), requirements.is_ordered
        # A shallow copy shares the failures but not the counts, which are those of the sink.
        update = IndexUpdate(
            self.store_stage, self.embed_stage.weights, context, copy(context.report)
        )
        unindexed = {record.recording: record for record in update.select_recordings(records)}
        task, pending = self.recognize_stage.apply_requirements(records, requirements)
        task = replace(task, embed_stage=update.embed_stage if unindexed else None)
        pending = [
            replace(record, needs_embedding=bool(unindexed.pop(record.recording, None)))
            for record in pending
        ]
        update.add_recordings(list(unindexed.values()), is_ordered=is_ordered)
        for record in context.executor.run_task(
            task, pending, context.report, is_ordered=is_ordered
        ):
            if record.embedded:
                update.writer.add_recording(record.embedded)
            yield replace(record, embedded=None)
        update.add_copies(records, is_ordered=is_ordered)

    def handle_empty_input(self, context: RunContext) -> None:
        self.store_stage.handle_empty_input(context)


class IndexUpdate:
    """The index of `store_stage`, open for writing until the run ends. Counts go to `report`."""

    def __init__(
        self, store_stage: StoreStage, weights: Path | None, context: RunContext, report: Report
    ) -> None:
        self._context = context
        self.writer = context.resources.enter_context(
            open_index_writer(
                store_stage.index, weights, context.executor.threads, report.record_failure
            )
        )
        self.planner = IngestionPlanner(
            self.writer, report, replace=store_stage.replace, restore=store_stage.restore
        )

    @property
    def embed_stage(self) -> EmbedStage:
        """The task that embeds with the index's weights."""
        weights = self.writer.reader.weights
        return EmbedStage(weights.path, weights.digest)

    def select_recordings(self, records: list[SegmentedRecording]) -> list[SegmentedRecording]:
        """Return the records that must be embedded, one per group of identical copies."""
        selected = self.planner.select_files_to_embed(
            [(record.recording, record.segmenter.selection) for record in records]
        )
        self.planner.count_missing(
            self._context.scanned_paths, [record.recording for record in records]
        )
        return [record for record in records if record.recording in selected]

    def add_recordings(self, records: list[SegmentedRecording], *, is_ordered: bool) -> None:
        executor, report = self._context.executor, self._context.report
        for record in executor.run_task(self.embed_stage, records, report, is_ordered=is_ordered):
            self.writer.add_recording(record)

    def add_copies(self, records: list[SegmentedRecording], *, is_ordered: bool) -> None:
        """Link each copy to its embedded original. Embed it only if that original failed."""
        if unlinked := self.planner.link_copies():
            self.add_recordings(
                [record for record in records if record.recording in unlinked],
                is_ordered=is_ordered,
            )
