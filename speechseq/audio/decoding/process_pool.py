"""The pool of decoder processes, which confines an FFmpeg crash or hang to one file."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speechseq.core.timing import Span
from speechseq.limits import MAX_STALL_S
from speechseq.subprocesses import WorkerOptions, WorkerPool

WORKER_OPTIONS = WorkerOptions(
    "the decoder",
    ("-m", "speechseq.audio.decoding.worker"),
    timeout_s=MAX_STALL_S,
    stderr=subprocess.DEVNULL,
)
_pool = WorkerPool(WORKER_OPTIONS)


def decode_in_worker(path: Path, span: Span, verified_duration_s: float = 0) -> Iterator[Any]:
    """Run `worker.decode_file` in a worker. Raises `WorkerError` if that crashes or hangs."""
    return _pool.stream_responses(path, span, verified_duration_s)


def start_decoder() -> None:
    """Start a worker in the background, while the caller loads its models."""
    _pool.prestart_worker()
