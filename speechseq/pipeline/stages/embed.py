"""The `embed` stage."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from speechseq.core.report import Report
from speechseq.embedding.records import EmbeddedRecording, SegmentSpool
from speechseq.models.checkpoint import SEARCH_WEIGHTS, load_search_weights
from speechseq.pipeline.inline_embedding import build_embedded_record
from speechseq.pipeline.records import SegmentedRecording
from speechseq.pipeline.scheduling import map_segments
from speechseq.pipeline.stages.base import AudioStage, Requirements, RunContext
lazy from speechseq.embedding.model import SearchModel


@dataclass
class EmbedStage(AudioStage["SearchModel"]):
    """Compute frame and window embeddings with `weights`, by default the shipped ones."""

    name = "embed"
    progress_title = "Indexing"
    input_type = SegmentedRecording
    output_type = EmbeddedRecording

    weights: Path | None = None
    digest: str = ""  # of `weights`, so that a worker reloads a file that has changed

    def run(
        self, records: Iterable[SegmentedRecording], requirements: Requirements, context: RunContext
    ) -> Iterable[EmbeddedRecording]:
        path = (
            requirements.resolve_weights(self.weights)
            if requirements.resolve_weights
            else self.weights
        )
        task = EmbedStage(path, load_search_weights(path or SEARCH_WEIGHTS).digest)
        return context.executor.run_task(
            task, records, context.report, is_ordered=requirements.is_ordered
        )

    def make_portable(self) -> Self:
        return replace(self, weights=self.weights and self.weights.absolute())

    def load_models(self, threads: int) -> SearchModel:
        weights = load_search_weights(self.weights or SEARCH_WEIGHTS)
        return SearchModel(weights, threads).load_networks()

    def process_records(
        self,
        models: SearchModel,
        records: Iterable[SegmentedRecording],
        report: Report,
        threads: int,
    ) -> Iterator[EmbeddedRecording]:
        results = map_segments(
            records, models.embed_segment, threads, self.progress_title, report, SegmentSpool
        )
        for record, spool in results:
            yield build_embedded_record(record, models, spool)
