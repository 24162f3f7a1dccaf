"""The peak memory of `index` for a file of one hour and for one of ten.

Usage: python benchmarks/long_file.py SPEECH
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from corpora import COMMAND, read_samples, save_flac

from speechseq.core.timing import to_samples

HOURS = (1, 10)


def write_recordings(speech_directory: Path, temporary_directory: Path) -> None:
    """Run in a separate process, because a child inherits its parent's peak memory."""
    samples = np.concatenate(
        [*map(read_samples, sorted((speech_directory / "read/audio").iterdir()))]
    )
    for hours in HOURS:
        save_flac(
            temporary_directory / f"{hours}.flac", np.resize(samples, to_samples(hours * 3600))
        )


def main(speech_directory: Path, temporary_directory: Path) -> None:
    subprocess.run([sys.executable, __file__, speech_directory, temporary_directory], check=True)
    for hours in HOURS:
        start_time, path = time.perf_counter(), temporary_directory / f"{hours}.flac"
        child = subprocess.Popen([COMMAND, "index", path, "-i", temporary_directory / str(hours)])
        peak_kb = os.wait4(child.pid, 0)[2].ru_maxrss
        seconds = time.perf_counter() - start_time
        print(f"{hours} h: {peak_kb / 1024:.0f} MB peak memory; {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[2:]:
        write_recordings(*map(Path, sys.argv[1:]))
    else:
        with tempfile.TemporaryDirectory() as directory:
            main(Path(sys.argv[1]), Path(directory))
