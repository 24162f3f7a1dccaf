"""Time, memory and size at 1, 100 and 1,000 hours.

Usage: python benchmarks/scale.py SPEECH WORK. It keeps 9 GB of indexes in WORK for the next run.
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import librosa
import numpy as np
import psutil
import torch
from corpora import COMMAND, print_table, read_samples, time_call, time_command
from synthetic_index import build_synthetic_indexes
from transformers import Wav2Vec2Model

import speechseq
from speechseq.core.timing import to_samples

SIZES_H = [1, 100, 1000]
QUERY_COUNT, ADDED_FILE_COUNT, BASELINE_QUERY_COUNT = 40, 5, 5
BASELINE_LAYER, BASELINE_FRAMES_PER_HOUR = 8, 180_000


def measure_allocated_mb(*arguments: object) -> float:
    """Return the peak memory of a command and its decoder process, without file-backed pages."""
    child, peak = psutil.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL), 0
    while child.poll() is None:
        with suppress(psutil.Error):
            usages = [process.memory_info() for process in (child, *child.children())]
            peak = max(peak, sum(memory.rss - memory.shared for memory in usages))
        time.sleep(0.002)
    return peak / 1e6


def time_baselines(speech_directory: Path, queries: list[Path]) -> dict[str, float]:
    """Time DTW over one hour of in-memory frames: one real minute, repeated."""
    model = Wav2Vec2Model.from_pretrained("facebook/wav2vec2-base-960h").eval()

    def extract_frames(samples: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            states = model(torch.from_numpy(samples)[None], output_hidden_states=True)
        return torch.nn.functional.normalize(states.hidden_states[BASELINE_LAYER][0]).numpy()

    clips = [
        read_samples(path) for path in sorted((speech_directory / "read/audio").iterdir())[:20]
    ]
    minute = np.concatenate(
        [*map(extract_frames, np.split(np.concatenate(clips)[: to_samples(60)], 3))]
    )
    hour = np.resize(minute, (BASELINE_FRAMES_PER_HOUR, minute.shape[1]))
    examples = [extract_frames(read_samples(path)) for path in queries]
    variants = {
        "librosa's own cosines": lambda q: librosa.sequence.dtw(
            q.T, hour.T, metric="cosine", subseq=True
        ),
        "cosines by one matrix product": lambda q: librosa.sequence.dtw(
            C=1 - q @ hour.T, subseq=True
        ),
    }
    variants["cosines by one matrix product"](examples[0])  # JIT compilation
    return {
        name: median(time_call(variant, q) for q in examples) for name, variant in variants.items()
    }


def time_warm_queries(
    indexes: list[speechseq.Index], queries: list[Path], **options
) -> list[float]:
    """Return each index's median query time. Queries are interleaved to even out machine load."""
    for _ in range(2):
        times = [[time_call(index.search, q, **options) for index in indexes] for q in queries]
    return np.median(times, axis=0).tolist()


def main(speech_directory: Path, work_directory: Path) -> None:
    if missing := [hours for hours in SIZES_H if not (work_directory / str(hours)).exists()]:
        build_synthetic_indexes(speech_directory, work_directory, missing)
    directories = [work_directory / f"{hours}/index" for hours in SIZES_H]
    indexes = [speechseq.Index(directory, threads=1) for directory in directories]
    queries = sorted((speech_directory / "read/queries").iterdir())[:QUERY_COUNT]
    infos, warm_times = [index.info() for index in indexes], time_warm_queries(indexes, queries)
    search_arguments = ["search", queries[0], "-i"]
    rows = {
        "Files": [len(info.files) for info in infos],
        "Shards": [len(index.store.open_shards()) for index in indexes],
        "Size, MB per hour": [info.size_bytes / 1e6 / info.hours for info in infos],
        "Warm query, ms": [1000 * seconds for seconds in warm_times],
        "Warm query with `--in`, ms": [
            1000
            * time_warm_queries([index], queries[:10], within=index.folder.parent / "corpus/0")[0]
            for index in indexes
        ],
        "`search`, s": [
            median(time_command(COMMAND, *search_arguments, f) for _ in range(5))
            for f in directories
        ],
        "`search`, allocated memory, MB": [
            measure_allocated_mb(*search_arguments, directory) for directory in directories
        ],
        "`index`, all files unchanged, s": [
            time_command(COMMAND, "index", directory.parent / "corpus", "-i", directory)
            for directory in directories
        ],
        "`info`, s": [time_command(COMMAND, "info", "-i", directory) for directory in directories],
        "`info --check`, s": [
            time_command(COMMAND, "info", "--check", "-i", f) for f in directories
        ],
    }
    new_files = sorted((speech_directory / "hard/audio").iterdir())[:ADDED_FILE_COUNT]
    add_times = [
        [time_command(COMMAND, "index", "--restore", p, "-i", f) for f in directories]
        for p in new_files
    ]
    rows["`index`, one new clip, s"] = np.median(add_times, axis=0).tolist()
    rows["`index`, slowest of five clips, s"] = np.max(add_times, axis=0).tolist()
    rows["`remove`, one file, s"] = [
        time_command(COMMAND, "remove", info.files[0], "-i", directory)
        for info, directory in zip(infos, directories, strict=True)
    ]
    for info, directory in zip(infos, directories, strict=True):
        time_command(COMMAND, "remove", *new_files, "-i", directory)
        info.files[0].unlink()
    cells = [[name, *(f"{value:,.2f}" for value in row)] for name, row in rows.items()]
    print_table(["Hours", *SIZES_H], cells)
    for name, seconds in time_baselines(speech_directory, queries[:BASELINE_QUERY_COUNT]).items():
        speedup = seconds * SIZES_H[-1] / warm_times[-1]
        print(f"Baseline with {name}: {seconds:.2f} s per hour; speedup {speedup:,.0f}x")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
