"""Thread parallelism that preserves order and bounds memory."""

import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import batched, chain, islice
from typing import Any

lazy from threadpoolctl import ThreadpoolController

MAX_BATCH_STEPS = 512


def get_cpu_count() -> int:
    """Return the number of logical CPUs that this process may use, or 1 if it is unknown."""
    return os.process_cpu_count() or 1


class ThreadPool:
    """Threads that several chained maps can share."""

    def __init__(self, thread_count: int) -> None:
        self.executor = ThreadPoolExecutor(thread_count)
        self.thread_count = thread_count

    def map[T, R](
        self, function: Callable[[T], R], items: Iterable[T], tasks_per_thread: int = 4
    ) -> Iterator[R]:
        """Yield `function(item)` in order, with about `tasks_per_thread` pending per thread."""
        buffer_size = tasks_per_thread * self.thread_count
        if isinstance(items, Collection):
            yield from self.executor.map(function, items, buffersize=buffer_size)
            return
        # A stream may block. `Executor.map` would withhold each result until it has read
        # `buffer_size` more items, and chained maps would add up those delays.
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(self.executor.submit(function, item))
            while pending and (len(pending) > buffer_size or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _SingleThreadedBlas:
    """A reentrant, thread-safe context in which BLAS uses one thread.

    Every core already runs a pool thread, so BLAS's threads would only compete with those, and
    their count changes the rounding of a matrix product. The limit is process-wide, so
    concurrent jobs, as on a cluster worker, share it until the last one exits.
    """

    def __init__(self) -> None:
        self._lock, self._job_count, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._job_count:
                self._limit.enter_context(_find_blas_libraries(len(sys.modules)).limit(limits=1))
            self._job_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._job_count -= 1
            if not self._job_count:
                self._limit.close()


@lru_cache(1)
def _find_blas_libraries(module_count: int) -> Any:
    """The scan is slow. `module_count` is the cache key, as only an import loads a library."""
    return ThreadpoolController().select(user_api="blas")


single_threaded_blas = _SingleThreadedBlas()


@contextmanager
def open_thread_pool(thread_count: int) -> Iterator[ThreadPool]:
    """Provide a pool with single-threaded BLAS. On exit, tasks not yet started are cancelled."""
    pool = ThreadPool(thread_count)
    try:
        with single_threaded_blas:
            yield pool
    finally:
        pool.executor.shutdown(cancel_futures=True)


def ordered_map[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> Iterator[R]:
    """Run `ThreadPool.map` on a pool of its own."""
    with open_thread_pool(thread_count) as pool:
        yield from pool.map(function, items)


def interleave_streams[T](streams: Iterable[Iterator[T]], concurrency: int) -> Iterator[T]:
    """Read up to `concurrency` streams at once, and yield their items as they arrive.

    The items of each stream keep their order.
    """
    if concurrency == 1:
        yield from chain.from_iterable(streams)
        return
    unstarted, executor = iter(streams), ThreadPoolExecutor(concurrency)
    pending: dict[Future[list[T]], Iterator[T]] = {}

    def request_item(stream: Iterator[T]) -> None:
        pending[executor.submit(list, islice(stream, 1))] = stream

    try:
        while True:
            for stream in islice(unstarted, concurrency - len(pending)):
                request_item(stream)
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                stream = pending.pop(future)
                for item in future.result():
                    request_item(stream)
                    yield item
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def batch_by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yield batches of indices into `lengths`, each of sequences of one length.

    Such a batch needs no padding, so no result depends on the other sequences. It has at most
    `MAX_BATCH_STEPS` steps in total, unless one sequence alone is longer.
    """
    indices_by_length = defaultdict(list)
    for index, length in enumerate(lengths):
        indices_by_length[length].append(index)
    for length, indices in indices_by_length.items():
        yield from map(list, batched(indices, max(1, MAX_BATCH_STEPS // length), strict=False))
