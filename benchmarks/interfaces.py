"""Indexing and transcription times for four types of input, by interface, with lower bounds.

Usage: python benchmarks/interfaces.py SPEECH WORK [index|transcribe|both|cold ...]

The lower bounds are FFmpeg's decoding on one core, and the encoder alone on all cores, timed on a
sample and extrapolated. The search encoder's time includes the spectrogram.
"""

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
from corpora import COMMAND, print_table, time_call, time_command
from inputs import prepare_inputs

import speechseq
from speechseq.asr.transducer.info import ENCODER_INFO
from speechseq.audio.segmentation import Segmenter
from speechseq.core.timing import SAMPLE_RATE
from speechseq.embedding.model import MIN_CORPUS_FRAMES, compute_encoder_features
from speechseq.models.parakeet.checkpoint import read_config
from speechseq.models.parakeet.inference import ParakeetEncoder
from speechseq.models.pretrained import PARAKEET, SEARCH_ENCODER
from speechseq.models.whisper.encoder import SearchEncoder
from speechseq.parallel import get_cpu_count, ordered_map
from speechseq.runtime.device import Device

CPU_COUNT = get_cpu_count()
SAMPLE_SIZES = {"clips": 200, "long.flac": 60}


def list_files(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]


def decode_files(path: Path) -> None:
    for file in list_files(path):
        with av.open(file) as container:
            resampler = av.AudioResampler("flt", rate=SAMPLE_RATE)
            for frame in container.decode(audio=0):
                resampler.resample(frame)


def estimate_encoder_time(encoder: Callable, encoder_inputs: list, path: Path) -> float:
    """Time `encoder` on a sample of `encoder_inputs`, and extrapolate to all, in seconds."""
    sample = encoder_inputs[
        :: max(1, len(encoder_inputs) // SAMPLE_SIZES.get(path.name, len(encoder_inputs)))
    ]
    encoder(sample[0])
    seconds = time_call(lambda: list(ordered_map(encoder, sample, CPU_COUNT)))
    return seconds * sum(map(len, encoder_inputs)) / sum(map(len, sample))


def clear_directory(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    return directory


def benchmark_indexing(inputs: dict[str, Path], work_directory: Path) -> None:
    encoder = partial(
        compute_encoder_features,
        SearchEncoder(SEARCH_ENCODER, CPU_COUNT),
        min_frames=MIN_CORPUS_FRAMES,
    )
    speechseq.Index(clear_directory(work_directory / "index")).add(inputs["clip.flac"])
    rows = []
    for name, path in inputs.items():
        encoder_inputs = [
            segment.samples for file in list_files(path) for segment in Segmenter(file)
        ]
        chain = "run", "scan", path, "segment", "embed", "store"
        times = [
            time_command(COMMAND, "index", path, "-i", clear_directory(work_directory / "index")),
            time_command(COMMAND, *chain, "-i", clear_directory(work_directory / "index")),
            time_call(speechseq.Index(clear_directory(work_directory / "index")).add, path),
            estimate_encoder_time(encoder, encoder_inputs, path),
            time_call(decode_files, path),
        ]
        rows.append([name, *(f"{seconds:.2f}" for seconds in times)])
    print_table(["index, s", "Command", "Chain", "API", "Encoder", "Decoding"], rows)


def benchmark_transcription(inputs: dict[str, Path], work_directory: Path) -> None:
    encoder = ParakeetEncoder(PARAKEET, read_config(PARAKEET), Device(CPU_COUNT))
    transcriber = speechseq.Transcriber(device="cpu")
    list(transcriber.transcribe(inputs["clip.flac"]))
    rows = []
    for name, path in inputs.items():
        mels = [
            chunk.compute_features(ENCODER_INFO.features)
            for file in list_files(path)
            for chunk in ENCODER_INFO.pack_chunks(Segmenter(file))
        ]
        options = "-f", "srt", "--device", "cpu"
        times = [
            time_command(
                COMMAND, "transcribe", path, "-o", clear_directory(work_directory / "out"), *options
            ),
            time_call(list, transcriber.transcribe(path)),
            estimate_encoder_time(encoder, mels, path),
        ]
        rows.append([name, *(f"{seconds:.2f}" for seconds in times)])
    print_table(["transcribe, s", "Command", "API", "Encoder"], rows)


def benchmark_combined(inputs: dict[str, Path], work_directory: Path) -> None:
    rows = []
    for name in ("clip.flac", "video.mp4"):
        chain = (
            "run",
            "scan",
            inputs[name],
            "segment",
            "embed",
            "store",
            "-i",
            clear_directory(work_directory / "index"),
        )
        times = [
            time_command(
                COMMAND, *chain, "recognize", "write", "-o", clear_directory(work_directory / "out")
            ),
            time_command(
                COMMAND,
                "index",
                inputs[name],
                "--transcribe",
                "-i",
                clear_directory(work_directory / "index"),
            ),
        ]
        rows.append([name, *(f"{seconds:.2f}" for seconds in times)])
    print_table(["Both, s", "Chain", "index --transcribe"], rows)


def benchmark_first_run(inputs: dict[str, Path], work_directory: Path) -> None:
    """Time the first run after the download, which converts the models and compiles the kernels."""
    caches = {
        name: str(clear_directory(work_directory / name))
        for name in ("SPEECHSEQ_CACHE", "NUMBA_CACHE_DIR")
    }
    clip, index_directory = inputs["clip.flac"], clear_directory(work_directory / "index")
    commands = [
        ("index", clip, "-i", index_directory),
        ("search", clip, "-i", index_directory),
        ("transcribe", clip),
    ]
    times = [time_command(COMMAND, *command, env=os.environ | caches) for command in commands]
    print_table(["First run, s", *(c[0] for c in commands)], [["", *(f"{s:.1f}" for s in times)]])


if __name__ == "__main__":
    speech_directory, work_directory = map(Path, sys.argv[1:3])
    jobs = {
        "index": benchmark_indexing,
        "transcribe": benchmark_transcription,
        "both": benchmark_combined,
        "cold": benchmark_first_run,
    }
    for name in sys.argv[3:] or jobs:
        jobs[name](prepare_inputs(speech_directory, work_directory / "inputs"), work_directory)
