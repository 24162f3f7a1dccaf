"""Worker processes that receive pickled requests through pipes, on every operating system.

`multiprocessing` is not used, because its start methods import the user's script again.

For each request, a worker sends any number of responses and then one terminator: `None` on
success, or the exception that the parent must raise.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


class WorkerError(Exception):
    """A worker process crashed, or exceeded its timeout and was killed."""


@dataclass(frozen=True)
class WorkerOptions:
    """How to start and supervise a worker process.

    Attributes:
        name: The subject of `WorkerError` messages.
        arguments: The Python interpreter's arguments. The program must call `serve_requests`.
        timeout_s: The longest wait for one response, or None for no limit.
        idle_timeout_s: How long an idle worker is kept, or None to keep it until exit.
        stderr: As for `subprocess.Popen`.
    """

    name: str
    arguments: Sequence[str]
    timeout_s: int | None = None
    idle_timeout_s: float | None = None
    stderr: int | None = None


class WorkerProcess:
    """One child interpreter, which handles one request at a time."""

    def __init__(self, options: WorkerOptions) -> None:
        self._name = options.name
        environment = os.environ | {
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONIOENCODING": "utf-8",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", *options.arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=options.stderr,
            env=environment,
        )
        self._waited_s: int | None = None  # None unless a response is pending
        self._has_timed_out = False
        self._closed = threading.Event()
        if options.timeout_s is not None:
            threading.Thread(
                target=self._enforce_timeout, args=[options.timeout_s], daemon=True
            ).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def read_response(self, request: bytes = b"") -> Any:
        """Send the pickled `request`, if there is one, and return the next response."""
        assert self._process.stdin and self._process.stdout
        self._waited_s = 0
        try:
            if request:
                self._process.stdin.write(request)
                self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            cause = "hung" if self._has_timed_out else "crashed"
            raise WorkerError(f"{self._name} {cause}") from error
        finally:
            self._waited_s = None

    def close(self) -> None:
        """Kill the process and close its pipes."""
        self._closed.set()
        with suppress(OSError), self._process:
            self._process.kill()

    def _enforce_timeout(self, timeout_s: int) -> None:
        # Counting one-second waits excludes the time for which the job is suspended.
        while not self._closed.wait(1):
            if (waited_s := self._waited_s) is not None:
                self._waited_s = waited_s + 1
                if waited_s >= timeout_s:
                    self._has_timed_out = True
                    self._process.kill()


class WorkerPool:
    """Reuses idle workers, and starts another whenever all are busy. It is thread-safe."""

    def __init__(self, options: WorkerOptions) -> None:
        self._options = options
        self._idle_workers: list[WorkerProcess] = []
        self._idle_timer: threading.Timer | None = None
        atexit.register(self.close_idle_workers)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._idle_workers.clear)

    def stream_responses(self, *arguments: object) -> Iterator[Any]:
        """Call a worker's handler with `arguments`; yield what it yields and raise what it raises.

        Closing the iterator early kills the worker. Raises `WorkerError` if the worker crashes
        or times out.
        """
        request = pickle.dumps(arguments)
        worker, is_complete = self._acquire_worker(), False
        try:
            response = worker.read_response(request)
            while not (is_complete := response is None or isinstance(response, Exception)):
                yield response
                response = worker.read_response()
        finally:
            if is_complete:
                self._release_worker(worker)
            else:
                worker.close()
        if response is not None:
            raise response

    def prestart_worker(self) -> None:
        """Start a worker unless one is idle, so that its imports overlap the caller's work."""
        self._release_worker(self._acquire_worker())

    def close_idle_workers(self) -> None:
        """Kill the workers that have no request."""
        with suppress(IndexError):
            while True:
                self._idle_workers.pop().close()

    def _acquire_worker(self) -> WorkerProcess:
        with suppress(IndexError):
            while not (worker := self._idle_workers.pop()).is_alive:
                worker.close()
            return worker
        return WorkerProcess(self._options)

    def _release_worker(self, worker: WorkerProcess) -> None:
        self._idle_workers.append(worker)
        if self._options.idle_timeout_s is not None:
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = timer = threading.Timer(
                self._options.idle_timeout_s, self.close_idle_workers
            )
            timer.daemon = True
            timer.start()


def serve_requests(
    handler: Callable[..., Iterable[object]], forwarded_errors: tuple[type[Exception], ...]
) -> None:
    """Run a worker's main loop until the parent closes the pipe.

    Args:
        handler: Returns the responses to a request's arguments. None is not a valid response.
        forwarded_errors: Exceptions to raise in the parent. Any other ends the worker.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's output would corrupt the pipe

    def send_response(response: object) -> None:
        pickle.dump(response, pipe, pickle.HIGHEST_PROTOCOL)
        pipe.flush()

    with suppress(BrokenPipeError):
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            arguments = pickle.load(sys.stdin.buffer)
            try:
                for response in handler(*arguments):
                    send_response(response)
            except forwarded_errors as error:
                send_response(error)
            else:
                send_response(None)
