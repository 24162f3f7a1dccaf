"""Conversion jobs, in a new interpreter: where torch is imported, they run in the same process."""

import os
import subprocess
import sys

FAILING_JOBS = """
import os
from speechseq.errors import ModelError

def raise_error(directory):
    raise ModelError("no such weights")

def crash(directory):
    os._exit(9)

def write_file(directory):
    (directory / "output").touch()
"""
RUN_JOBS = """
import pathlib, jobs
from speechseq.runtime.conversion_worker import run_in_torch_subprocess

for job in (jobs.raise_error, jobs.crash, jobs.write_file):
    try:
        run_in_torch_subprocess(job, pathlib.Path())
    except jobs.ModelError as error:
        print(error)
"""
# The search model's first run is in tests/test_portability.py.
PICKLE_JOBS = """
import pickle, sys
from speechseq.models.bert.encoder import TextEncoder
from speechseq.models.config import DEFAULT_ENCODER
from speechseq.models.parakeet import inference
from speechseq.models.parakeet.checkpoint import read_config
from speechseq.models.pretrained import PARAKEET
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.decoder import TextDecoder
from speechseq.models.whisper.encoder import RecognitionEncoder
from speechseq.runtime.device import Device

def record_job(*args, **kwargs):
    jobs.append(pickle.dumps((args, kwargs)))

jobs, device = [], Device(1)
Device.create_session = inference.create_chained_session = record_job
TextEncoder(DEFAULT_ENCODER, 1), RecognitionEncoder(device)
inference.ParakeetEncoder(PARAKEET, read_config(PARAKEET), device)
TextDecoder(WhisperCheckpoint(), device)
print(len(jobs), "torch" in sys.modules)
"""


def run_python(program, working_directory):
    return subprocess.run(
        [sys.executable, "-c", program],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        encoding="utf-8",
    )


def test_failed_or_crashed_job_raises_model_error_and_next_job_runs(tmp_path):
    (tmp_path / "jobs.py").write_text(FAILING_JOBS)
    result = run_python(RUN_JOBS, tmp_path)
    failure, crash = result.stdout.splitlines()
    assert (failure, result.stderr) == ("no such weights", "")
    assert "died" in crash
    assert (tmp_path / "output").exists()


def test_jobs_of_pretrained_models_pickle_without_importing_torch(tmp_path):
    result = run_python(PICKLE_JOBS, tmp_path)
    assert result.stdout.split() == [str(3 + 1 + 27), "False"], result.stderr
