"""Reuse, failure and timeouts of worker processes."""

import threading
from dataclasses import replace

import pytest

from speechseq.subprocesses import WorkerError, WorkerOptions, WorkerPool

PROGRAM = """
import os, time
from speechseq.subprocesses import serve_requests

def handle_request(action):
    print("a library's output", flush=True)
    yield os.getpid()
    if action == "raise":
        raise KeyError("forwarded")
    if action == "crash":
        os._exit(9)
    if action == "hang":
        time.sleep(600)

serve_requests(handle_request, (KeyError,))
"""
OPTIONS = WorkerOptions("the worker", ("-c", PROGRAM))


def get_worker_id(pool):
    (process_id,) = pool.stream_responses("succeed")
    return process_id


def test_worker_is_reused_after_success_and_after_forwarded_error():
    pool = WorkerPool(OPTIONS)
    process_id = get_worker_id(pool)
    with pytest.raises(KeyError, match="forwarded"):
        list(pool.stream_responses("raise"))
    assert get_worker_id(pool) == process_id


def test_busy_worker_is_not_shared_and_abandoned_worker_is_not_reused():
    pool = WorkerPool(OPTIONS)
    responses = pool.stream_responses("succeed")
    busy_id, other_id = next(responses), get_worker_id(pool)
    responses.close()
    assert get_worker_id(pool) == other_id != busy_id


@pytest.mark.parametrize(
    ("action", "timeout_s", "cause"), [("crash", None, "crashed"), ("hang", 1, "hung")]
)
def test_crash_or_timeout_raises_worker_error(action, timeout_s, cause):
    pool = WorkerPool(replace(OPTIONS, timeout_s=timeout_s))
    with pytest.raises(WorkerError, match=f"the worker {cause}"):
        list(pool.stream_responses(action))


def test_idle_worker_is_closed_after_idle_timeout():
    pool = WorkerPool(replace(OPTIONS, idle_timeout_s=0.05))
    threads_before = set(threading.enumerate())
    process_id = get_worker_id(pool)
    for timer in set(threading.enumerate()) - threads_before:
        timer.join(30)
    assert get_worker_id(pool) != process_id
