"""An unusable numba cache never stops a kernel."""

import os
import pickle
import subprocess
import sys

import numba
import pytest

KERNEL = """
from speechseq.jit import compile_kernel

@compile_kernel()
def add_one(value):
    return value + 1
"""


@pytest.fixture
def run_kernel(tmp_path):
    """Return a function that runs the kernel in a new process, and returns its cache hit count."""
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "__pycache__").touch()  # permissions would not stop root

    def run_in_subprocess(cache_directory):
        program = "from kernel import *; print(add_one(1), len(add_one.stats.cache_hits))"
        variable_names = "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"
        environment = os.environ | dict.fromkeys(variable_names, cache_directory)
        output = subprocess.check_output(
            [sys.executable, "-c", program], env=environment, cwd=tmp_path
        )
        result, hit_count = map(int, output.split())
        assert result == 2
        return hit_count

    return run_in_subprocess


def test_kernel_runs_without_writable_cache_directory(run_kernel, tmp_path):
    assert run_kernel(tmp_path / "kernel.py" / "cache") == 0


def test_kernel_is_cached_and_runs_with_unusable_cache_files(run_kernel, tmp_path):
    cache_directory = tmp_path / "cache"
    assert [run_kernel(cache_directory), run_kernel(cache_directory)] == [0, 1]
    (index_file,) = cache_directory.rglob("*.nbi")
    renamed_type = pickle.dumps(numba.__version__) + b"cspeechseq\nRenamedType\n."
    index_file.write_bytes(renamed_type)
    assert [run_kernel(cache_directory), run_kernel(cache_directory)] == [0, 1]
    index_file.unlink()
    index_file.mkdir()
    assert run_kernel(cache_directory) == 0
