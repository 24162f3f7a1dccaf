"""Execution of tasks on the threads of this process."""

from collections.abc import Iterable
from typing import Any

from speechseq.core.report import Report
from speechseq.pipeline.executors.base import ModelCache, Task
lazy from speechseq.audio.decoding.process_pool import start_decoder


class LocalExecutor:
    """An `Executor` whose results are always in order."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.model_cache = ModelCache()

    def run_task(
        self, task: Task, records: Iterable[Any], report: Report, *, is_ordered: bool
    ) -> Iterable[Any]:
        if records == []:
            return []
        start_decoder()  # the decoder process starts while the models load
        models = self.model_cache.load_models(task, self.threads)
        return task.process_records(models, records, report, self.threads)

    def close(self) -> None:
        self.model_cache.clear()
