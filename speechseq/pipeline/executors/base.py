"""The protocols between executors and the stages that decode audio."""

import threading
from collections.abc import Iterable
from typing import Any, Protocol, Self

from speechseq.core.report import Report


class Task(Protocol):
    """A picklable operation on records that have a `recording`. Equal tasks share models."""

    @property
    def progress_title(self) -> str:
        """The title of the progress bar."""

    def make_portable(self) -> Self:
        """Return the task for another process, which has another working directory."""

    def load_models(self, threads: int) -> Any:
        """Return the models that `process_records` needs."""

    def process_records(
        self, models: Any, records: Iterable[Any], report: Report, threads: int
    ) -> Iterable[Any]:
        """Yield a result for each record, in order. Failures are added to `report`."""


class Executor(Protocol):
    """Runs tasks, either in this process or on a cluster."""

    threads: int  # on this machine

    def run_task(
        self, task: Task, records: Iterable[Any], report: Report, *, is_ordered: bool
    ) -> Iterable[Any]:
        """Return the results of `task`. For an empty list, load no model and connect to nothing.

        Unless `is_ordered`, the results may come in the order in which they are finished.
        """

    def close(self) -> None:
        """Release the models and connections."""


class ModelCache:
    """A thread-safe cache of the models of the most recent task of each class."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[type, tuple[Task, Any]] = {}

    def load_models(self, task: Task, threads: int) -> Any:
        key = type(task)
        with self._lock:
            if key not in self._entries or self._entries[key][0] != task:
                self._entries.pop(key, None)  # frees the old models first
                self._entries[key] = task, task.load_models(threads)
            return self._entries[key][1]

    def clear(self) -> None:
        self._entries.clear()
