"""Execution of tasks on a Dask cluster.

Workers read the recordings and return records. Only the client writes files, so a task that fails
or runs twice has no side effects.
"""

import copy
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

lazy from distributed import Client, Future, KilledWorker, as_completed, get_worker

from speechseq import __version__
from speechseq.core.report import Report
from speechseq.errors import ClusterError, InputError, OptionError, SpeechseqError
from speechseq.pipeline.executors.base import ModelCache, Task
from speechseq.pipeline.scheduling import track_progress
from speechseq.progress import escape_unprintable, get_console

CONNECT_TIMEOUT_S = 10
# Short files are batched together, to fill the decoder's batches.
MAX_BATCH_FILES = 16
MAX_BATCH_BYTES = 2_000_000
BATCHES_PER_THREAD = 4  # submitted in advance, per worker thread
type BatchResult = tuple[list[Any], Report]

_worker_models = ModelCache()  # shared by the threads of a worker


class DaskExecutor:
    """An `Executor` for the scheduler at `address`. It connects when there is work to submit."""

    def __init__(self, address: str, threads: int) -> None:
        self.address, self.threads = address, threads
        self._client: Client | None = None

    def run_task(
        self, task: Task, records: Iterable[Any], report: Report, *, is_ordered: bool
    ) -> Iterable[Any]:
        if records == []:
            return []
        task = task.make_portable()
        self._client = self._client or _connect_client(self.address)
        return _run_batches(task, records, report, self._client, is_ordered=is_ordered)

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None


def _connect_client(address: str) -> Client:
    try:
        client_class = Client  # resolves the lazy import
    except ImportError as error:
        raise OptionError('--cluster needs Dask: pip install ".[cluster]"') from error
    for name in ("distributed", "distributed.client"):  # they would log tracebacks
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return client_class(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"{address}: no Dask scheduler is reachable at this address; expected tcp://HOST:8786"
        ) from error


def _run_batches(
    task: Task, records: Iterable[Any], report: Report, client: Client, *, is_ordered: bool
) -> Iterator[Any]:
    """Submit `records` in batches, and yield their results.

    Unless `is_ordered`, a long recording does not delay the results of later recordings.
    """
    records = list(records)
    running: dict[Future[BatchResult], list[Any]] = {}
    finished = as_completed(loop=client.loop)
    with (
        _translate_errors(),
        track_progress(task.progress_title, [r.recording for r in records], report) as progress,
    ):
        if not client.nthreads():
            get_console().print(
                f"Waiting for a worker to join {escape_unprintable(client.scheduler.address)}"
            )
            client.wait_for_workers(1)
        queue_size = _get_queue_size(client)
        pending = deque(
            _split_batches(records, min(MAX_BATCH_FILES, 1 + len(records) // queue_size))
        )
        while pending or running:
            if len(running) <= queue_size * 3 // 4:
                queue_size = _get_queue_size(client)  # workers may have joined or left
            while pending and len(running) < queue_size:
                batch = pending.popleft()
                future = client.submit(BatchCall(task, batch), pure=False)
                running[future] = batch
                if not is_ordered:
                    finished.add(future)
            future = next(iter(running)) if is_ordered else next(finished)
            batch = running.pop(future)
            if not (batch_result := _get_batch_result(future, batch)):
                pending.extendleft([record] for record in reversed(batch))
                continue
            results, batch_report = batch_result
            for error in batch_report.failures:
                report.record_failure(error)
            report.doubts += batch_report.doubts
            for record in batch:
                progress.finish_recording(record.recording)
            yield from results


class BatchCall:
    """The callable that a worker runs: `task` on one batch of `records`."""

    def __init__(self, task: Task, records: list[Any]) -> None:
        self.task, self.records, self.version = task, records, __version__

    def __call__(self) -> BatchResult:
        if self.version != __version__:
            raise ClusterError(f"a worker has speechseq {__version__}, expected {self.version}")
        models = _worker_models.load_models(self.task, get_worker().state.nthreads)
        report = Report(show_progress=False)
        records = list(self.task.process_records(models, copy.deepcopy(self.records), report, 1))
        return records, Report(failures=report.failures, doubts=report.doubts)


def _get_queue_size(client: Client) -> int:
    return BATCHES_PER_THREAD * max(1, int(sum(client.nthreads().values())))


def _split_batches(records: Sequence[Any], max_files: int) -> Iterator[list[Any]]:
    batch: list[Any] = []
    for record in records:
        size = sum(other.recording.size for other in [*batch, record])
        if batch and (len(batch) == max_files or size > MAX_BATCH_BYTES):
            yield batch
            batch = []
        batch.append(record)
    if batch:
        yield batch


def _get_batch_result(future: Future[BatchResult], batch: list[Any]) -> BatchResult | None:
    """Return the result of `future`, or None if the files of `batch` must be retried singly.

    The retry isolates the file that crashes the workers.
    """
    try:
        return future.result()  # type: ignore[no-any-return]
    except KilledWorker:
        cause = "several workers crashed while processing this file; they may be out of memory"
        failure = InputError(batch[0].recording.path, cause)
        return None if len(batch) > 1 else ([], Report(failures=[failure]))
    except OSError as error:
        if future.status != "error":  # the task did not raise it, so the connection did
            raise
        path = escape_unprintable(batch[0].recording.path)
        raise ClusterError(f"a worker failed on {path}: {escape_unprintable(error)}") from error


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except SpeechseqError:
        raise
    except (CancelledError, OSError) as error:
        raise ClusterError(
            "lost the connection to the scheduler; rerun the command to resume"
        ) from error
    except Exception as error:  # raised by a worker or the scheduler
        raise ClusterError(
            f"the cluster failed ({type(error).__name__}: {error}); the scheduler and every "
            "worker must have the same version of speechseq"
        ) from error
