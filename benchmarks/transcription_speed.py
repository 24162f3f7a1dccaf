"""Whole commands against onnx-asr and whisper-small, on the same files, in one run.

Usage: python benchmarks/transcription_speed.py SPEECH PEERS [MINUTES], where peers.sh made PEERS.

MINUTES limits the audio of each set: `calls` is sampled, and an earnings call is cut short.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from corpora import COMMAND, print_table, read_samples, save_flac
from references import read_turns, sample_paths

from speechseq.core.timing import to_samples

PEER = "onnx-asr"
ROUND_COUNT = 2  # the commands alternate, and the fastest run of each counts


def measure_command(command: list, paths: list[Path]) -> tuple[float, float, int]:
    """Return the wall time in seconds, the peak memory in GB, and the number of words written."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [*command, *paths], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    results = [json.loads(line) for line in process.stdout]
    _, status, usage = os.wait4(process.pid, 0)
    elapsed_s = time.perf_counter() - start_time
    if status:
        raise subprocess.CalledProcessError(status, command)
    if command[0] == COMMAND:
        results = [[segment["text"] for segment in result["segments"]] for result in results]
    word_count = sum(len(text.split()) for texts in results for text in texts)
    return elapsed_s, usage.ru_maxrss / 1e6, word_count


def main(speech: Path, peers: Path, minutes: float, temporary_directory: Path) -> None:
    transcribe = [COMMAND, "transcribe", "--device", "cpu", "-f", "json"]
    commands = {
        "speechseq": transcribe,
        PEER: [
            peers / "bin/python",
            Path(__file__).with_name("peer.py"),
            "transcribe",
            peers / "models",
        ],
        "speechseq with whisper-small": [*transcribe, "--model", "openai/whisper-small"],
    }
    earnings = sorted(read_turns(speech / "earnings"))
    if minutes < float("inf"):
        samples = read_samples(earnings[0])[: to_samples(60 * minutes)]
        earnings = [save_flac(temporary_directory / "earnings.flac", samples)]
    sets = {
        "earnings": earnings,
        "calls": sample_paths(list(read_turns(speech / "calls")), minutes),
        "one clip": sorted(read_turns(speech / "crowd"))[:1],
    }
    for command in commands.values():  # the first run converts and compiles
        measure_command(command, sets["one clip"])
    for name, paths in sets.items():
        rounds = [
            {tool: measure_command(command, paths) for tool, command in commands.items()}
            for _ in range(ROUND_COUNT)
        ]
        results = {tool: min(runs[tool] for runs in rounds) for tool in commands}
        print_table(
            [f"{name}: {len(paths)} files", "Time, s", "Speed", "Memory, GB", "Words"],
            (
                [tool, f"{time_s:.1f}", f"{results[PEER][0] / time_s:.2f}x", f"{memory:.1f}", words]
                for tool, (time_s, memory, words) in results.items()
            ),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        limit = float(sys.argv[3]) if sys.argv[3:] else float("inf")
        main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), limit, Path(directory))
