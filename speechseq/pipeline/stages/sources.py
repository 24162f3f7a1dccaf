"""The stages that start a chain: `scan` and `load`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

from speechseq.core.recording import Recording
from speechseq.filesystem.scanning import find_recordings
from speechseq.pipeline.records import Record
from speechseq.pipeline.stages.base import Requirements, RunContext, Stage
lazy from speechseq.pipeline.manifest import read_manifest


@dataclass
class ScanStage(Stage):
    """Find the recordings in the files and directories `paths` that match no `exclude` pattern."""

    name = "scan"
    input_type = None
    output_type = Recording

    paths: Sequence[Path]
    exclude: Sequence[str] = ()

    def fuse_neighbors(self, stages: list[Stage]) -> list[Stage]:
        """Merge the leading scans, so that output names are unique across all of their paths."""
        if stages[0] is not self:
            return stages
        scans = cast(
            list[ScanStage], list(takewhile(lambda stage: isinstance(stage, ScanStage), stages))
        )
        paths = [path for scan in scans for path in scan.paths]
        exclude = [pattern for scan in scans for pattern in scan.exclude]
        return [ScanStage(paths, exclude), *stages[len(scans) :]]

    def run(
        self, records: Iterable[Any], requirements: Requirements, context: RunContext
    ) -> list[Recording]:
        context.scanned_paths = self.paths
        return find_recordings(self.paths, context.report.record_failure, self.exclude)


@dataclass
class LoadStage(Stage):
    """Read the manifest `path`, whose first line decides the output type."""

    name = "load"
    input_type = None
    output_type = object

    path: Path

    def bind_input(self, input_type: type, context: RunContext) -> type:
        record_type, self._records = read_manifest(self.path, context.report)
        return record_type

    def run(
        self, records: Iterable[Any], requirements: Requirements, context: RunContext
    ) -> Iterable[Record]:
        return self._records
