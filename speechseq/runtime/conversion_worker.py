"""Runs conversion jobs, which need torch, in a subprocess.

torch and FAISS each bundle an OpenMP runtime, and two in one process can crash it on macOS.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from speechseq.errors import ModelError, SpeechseqError
from speechseq.subprocesses import WorkerError, WorkerOptions, WorkerPool, serve_requests

IDLE_TIMEOUT_S = 10  # jobs come in bursts; torch is slow to import, but takes much memory

_pool = WorkerPool(WorkerOptions("the converter", ("-m", __name__), idle_timeout_s=IDLE_TIMEOUT_S))


def run_in_torch_subprocess(job: Callable[[Path], None], output_directory: Path) -> None:
    """Call `job(output_directory)` without importing torch into this process.

    `job` must be picklable. If torch is already imported, it runs in this process.
    """
    if "torch" in sys.modules:
        job(output_directory)
        return
    try:
        list(_pool.stream_responses(job, output_directory, Path.cwd()))
    except WorkerError as error:
        raise ModelError("the model conversion process died; it may be out of memory") from error


def _run_job(
    job: Callable[[Path], None], output_directory: Path, working_directory: Path
) -> tuple[()]:
    os.chdir(working_directory)
    job(output_directory)
    return ()


if __name__ == "__main__":
    serve_requests(_run_job, (SpeechseqError, OSError))
