"""The base classes of stages, and the state and requirements that stages exchange."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Self

from speechseq.core.report import Report
from speechseq.pipeline.executors.base import Executor
from speechseq.pipeline.output.policy import OutputPolicy
from speechseq.pipeline.records import SegmentedRecording

type RecordingSelector = Callable[[list[SegmentedRecording], str, str], list[SegmentedRecording]]


@dataclass
class RunContext:
    """The state that the stages of one run share."""

    report: Report
    executor: Executor
    resources: ExitStack = field(default_factory=ExitStack)  # closed when the run ends
    scanned_paths: Sequence[Path] = ()


@dataclass(frozen=True)
class Requirements:
    """The needs of the downstream stages, which `Stage.plan_requirements` passes upstream.

    Attributes:
        select_recordings: Takes the recordings, the fingerprint of their processing and a
            superseded one or "", and returns the recordings that the sink needs.
        is_ordered: Whether the records must arrive in the order of the input.
        needs_fingerprint: Whether the sink stores the fingerprint with each result.
        fingerprints: The fingerprints of the downstream stages that change the results.
        hotwords: Words that the recognizer should favor.
        resolve_weights: Takes the requested embedding weights, and returns those of the index.
    """

    select_recordings: RecordingSelector | None = None
    is_ordered: bool = True
    needs_fingerprint: bool = False
    fingerprints: tuple[str, ...] = ()
    hotwords: tuple[str, ...] = ()
    resolve_weights: Callable[[Path | None], Path] | None = None

    def add_fingerprint(self, fingerprint: str) -> Requirements:
        return replace(self, fingerprints=(fingerprint, *self.fingerprints))


class Stage(ABC):
    """A step that turns a stream of `input_type` records into one of `output_type` records.

    A subclass sets `name` and the two types, and implements `run`. The runner calls
    `fuse_neighbors` and `bind_input` on each stage in order, then `plan_requirements` in reverse
    order, and then `run` in order.
    """

    name: str  # as in `speechseq run`; a fused stage has several words
    input_type: ClassVar[type | UnionType | None]  # None for a source
    output_type: ClassVar[type | None]  # None for a sink
    saves_records: ClassVar[bool] = False  # whether it may end a chain without being a sink

    def fuse_neighbors(self, stages: list[Stage]) -> list[Stage]:
        """Return the chain `stages`, in which this stage may be merged with its neighbors."""
        return stages

    def bind_input(self, input_type: type, context: RunContext) -> type | None:
        """Validate the options for `input_type`, before any work. Return the output type."""
        return self.output_type

    def plan_requirements(self, requirements: Requirements, context: RunContext) -> Requirements:
        """Return the requirements on the upstream stage, given the `requirements` on this one.

        By default the stage's name becomes part of the fingerprint of the outputs. Override it
        to add the options or the model that change the results.
        """
        return requirements.add_fingerprint(self.name)

    @abstractmethod
    def run(
        self, records: Iterable[Any], requirements: Requirements, context: RunContext
    ) -> Iterable[Any]:
        """Return the output records. A recording that fails goes to `context.report`."""

    def handle_empty_input(self, context: RunContext) -> None:  # noqa: B027 (an optional hook)
        """Run instead of `plan_requirements` and `run` if the source has no records."""


class AudioStage[Models](Stage):
    """A stage that decodes audio, and so runs on the executor. It is an executor's `Task`.

    Subclasses are dataclasses, because equal stages share their loaded models.
    """

    progress_title: ClassVar[str]

    def run(
        self, records: Iterable[Any], requirements: Requirements, context: RunContext
    ) -> Iterable[Any]:
        return context.executor.run_task(
            self, records, context.report, is_ordered=requirements.is_ordered
        )

    def make_portable(self) -> Self:
        return self

    @abstractmethod
    def load_models(self, threads: int) -> Models: ...

    @abstractmethod
    def process_records(
        self, models: Models, records: Iterable[Any], report: Report, threads: int
    ) -> Iterable[Any]: ...


class OutputStage(Stage):
    """A stage that writes files under an output policy."""

    policy: OutputPolicy

    def protect_inputs(self, inputs: Sequence[Path]) -> None:
        """Never replace `inputs`, which the other stages of the chain read."""
        self.policy = replace(self.policy, inputs=inputs)

    def check_outputs(self) -> None:
        """Raise if the policy refuses an output path that is known before any input is read."""
