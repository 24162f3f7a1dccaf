"""Thread pools keep the order of results, which do not depend on the thread count."""

import locale
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import speechseq
from speechseq.embedding.model import SearchModel
from speechseq.models.checkpoint import SEARCH_WEIGHTS, load_search_weights
from speechseq.models.whisper.features import compute_log_mel
from speechseq.parallel import batch_by_length, interleave_streams, open_thread_pool, ordered_map
from tests.support.audio import DEMO_NAMES, load_speech, save_audio
from tests.support.index import read_indexed_frames


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_results_are_bit_exact_after_concurrent_map_closes():
    waveforms = [load_speech("letter")] * 12
    with threadpool_limits(2, "blas"):
        before = get_blas_thread_counts()
        first, second = (ordered_map(compute_log_mel, waveforms, 1) for _ in range(2))
        expected, _ = next(first), next(second)
        first.close()
        assert get_blas_thread_counts() == {1}
        assert all(np.array_equal(mel, expected) for mel in second)
        assert get_blas_thread_counts() == before


def test_streams_are_read_concurrently_and_keep_order():
    barrier = threading.Barrier(3, timeout=30)

    def generate_stream(stream_id):
        if stream_id < 3:
            barrier.wait()
        yield from ((stream_id, position) for position in range(stream_id % 4))

    items = list(interleave_streams(map(generate_stream, range(20)), 3))
    assert sorted(items, key=lambda item: item[0]) == [
        (stream_id, position) for stream_id in range(20) for position in range(stream_id % 4)
    ]


def test_index_is_independent_of_thread_count(workspace, cli):
    save_audio("corpus/a.wav", np.concatenate([load_speech(name) for name in DEMO_NAMES]))
    Path("corpus/b.mp3").write_text("<html>")
    serial, parallel = speechseq.Index("one", threads=1), speechseq.Index("many", threads=9)
    assert [*map(str, parallel.add("corpus").failures)] == [
        *map(str, serial.add("corpus").failures)
    ]
    assert [*read_indexed_frames(parallel).items()] == [*read_indexed_frames(serial).items()]


def test_concurrent_model_loading_preserves_locale():
    """The networks must differ: concurrent loads of one network do not affect the locale."""
    before, weights = locale.setlocale(locale.LC_ALL), load_search_weights(SEARCH_WEIGHTS)
    models = ordered_map(lambda n: SearchModel(weights, 1 + n % 2).load_networks(), range(12), 4)
    assert len(list(models)) == 12
    assert locale.setlocale(locale.LC_ALL) == before


def test_batch_search_output_is_independent_of_thread_count(workspace, cli, demo_index):
    for copy in "abc":
        shutil.copytree("queries", f"many/{copy}")
    Path("many/b/bad.wav").write_text("<html>")
    command = "search", "many", "-i", demo_index.folder, "-f", "tsv", "--top", 2, "--threads"
    serial, parallel = (cli(*command, threads, code=1) for threads in (1, 2))
    assert len(serial.stdout.splitlines()) == 1 + 9 * 2
    assert (parallel.stdout, parallel.stderr) == (serial.stdout, serial.stderr)


def test_finished_result_is_yielded_before_stream_fills_buffer():
    """With `Executor.map(buffersize=)`, the first result would wait for all five items."""
    read_items = []

    def generate_items():
        for item in range(5):
            read_items.append(item)
            yield item
            pool.executor.submit(int).result()  # returns once the earlier tasks have finished

    with open_thread_pool(1) as pool:
        assert next(pool.map(str, generate_items(), tasks_per_thread=8)) == "0"
    assert len(read_items) <= 2


@pytest.mark.parametrize("make_items", [list, iter], ids=["collection", "stream"])
def test_map_keeps_order_and_bounds_pending_tasks(make_items):
    started_items = []

    def record_item(item):
        started_items.append(item)
        return item

    with open_thread_pool(2) as pool:
        results = pool.map(record_item, make_items(range(50)), tasks_per_thread=2)
        for index, result in zip(range(50), results, strict=True):
            assert result == index
            assert len(started_items) <= index + 1 + 2 * 2


def test_batches_have_one_length_and_bounded_size():
    assert list(batch_by_length([200, 3, 200, 900, 200, 3])) == [[0, 2], [4], [1, 5], [3]]
