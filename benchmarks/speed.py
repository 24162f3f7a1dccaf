"""Whole commands against a baseline, in one run. Usage: python benchmarks/speed.py SPEECH

The baseline is the unmodified `Wav2Vec2Model` of transformers, timed on a sample and extrapolated.
Its startup and audio decoding are not counted, which favors it.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from corpora import COMMAND, print_table, read_samples, save_flac, time_command
from transformers import Wav2Vec2Model

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import to_samples, to_seconds

BASELINE_WINDOW_S = 20
BASELINE_SAMPLE_INTERVAL = 15
REPEAT_COUNT = 7


def measure_baseline_speed(model: Wav2Vec2Model, chunks: list[FloatArray]) -> float:
    """Return the speed as a multiple of real time."""
    sample = chunks[::BASELINE_SAMPLE_INTERVAL]
    with torch.inference_mode():
        model(torch.from_numpy(sample[0])[None])
        start_time = time.perf_counter()
        for chunk in sample:
            model(torch.from_numpy((chunk - chunk.mean()) / chunk.std())[None])
    return to_seconds(sum(map(len, sample))) / (time.perf_counter() - start_time)


def main(speech_directory: Path, temporary_directory: Path) -> None:
    clips = [read_samples(path) for path in sorted((speech_directory / "read/audio").iterdir())]
    hour = np.concatenate(clips)[: to_samples(3600)]
    for number, part in enumerate(np.split(hour, 4)):
        save_flac(temporary_directory / f"long/{number}.flac", part)
    query = speech_directory / "read/queries/000.opus"
    time_command(COMMAND, "demo")  # the first run converts the models
    baseline = Wav2Vec2Model.from_pretrained("facebook/wav2vec2-base-960h").eval()
    rows = []
    for name, directory, chunks in [
        (
            "an hour in four FLAC files",
            temporary_directory / "long",
            np.split(hour, 3600 // BASELINE_WINDOW_S),
        ),
        (f"the {len(clips)} Opus files of `read`", speech_directory / "read/audio", clips),
    ]:
        duration_s = to_seconds(sum(map(len, chunks)))
        speechseq_s = time_command(
            COMMAND, "index", directory, "-i", temporary_directory / f"index-{directory.name}"
        )
        baseline_s = duration_s / measure_baseline_speed(baseline, chunks)
        rows.append(
            [
                f"`index`, {name}",
                f"{speechseq_s:.1f} s",
                f"{baseline_s:.0f} s",
                f"{baseline_s / speechseq_s:.1f}x",
            ]
        )
    search = [COMMAND, "search", query, "-i", temporary_directory / "index-audio"]
    load_torch = [sys.executable, "-c", "import torch"]
    pairs = [(time_command(*search), time_command(*load_torch)) for _ in range(REPEAT_COUNT)]
    speechseq_s, baseline_s = map(statistics.median, zip(*pairs, strict=True))
    rows.append(
        [
            f"`search`, against importing torch {torch.__version__}",
            f"{speechseq_s:.2f} s",
            f"{baseline_s:.2f} s",
            f"{baseline_s / speechseq_s:.1f}x",
        ]
    )
    print_table(["Whole command", "speechseq", "Baseline", "Speedup"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
