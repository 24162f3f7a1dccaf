"""Latency from query to playback in the web page, against the search alone, at 100 hours.

Usage: python benchmarks/page.py SPEECH WORK. It keeps 1 GB in WORK/page for the next run.

The index has 100 recordings of an hour, so that a hit needs a real seek. They are one hour of
`read` in four formats, each with its own perturbed copy of the frames.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import av
import numpy as np
from corpora import print_table, read_samples
from playwright.sync_api import sync_playwright
from synthetic_index import perturb_segment
from vector_compression import reconstruct_segments

import speechseq
from speechseq.core.arrays import FloatArray
from speechseq.core.recording import Recording
from speechseq.core.timing import SAMPLE_RATE, to_samples
from speechseq.embedding.records import EmbeddedRecording, SegmentSpool
from speechseq.index.lifecycle import open_writer

HOURS, HOUR_S, QUERY_COUNT = 100, 3600, 40
SETTLE_MS = 1200  # lets the other hits load, so that they do not slow down the next search
TOP = 20  # the page's default
CODECS = {
    "flac": ("flac", 16_000),
    "m4a": ("aac", 16_000),
    "mp3": ("libmp3lame", 44_100),
    "opus": ("libopus", 48_000),
}
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Logs the seconds from the file selection to the output of the hit's first sample.
TIMER_SCRIPT = """
addEventListener("change", () => (window.queryTime = performance.now()), true);
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when = 0, ...rest) {
  start.call(this, when, ...rest);
  const { currentTime, baseLatency, outputLatency } = this.context;
  const wait = Math.max(0, when - currentTime) + baseLatency + outputLatency;
  console.log((performance.now() - window.queryTime) / 1000 + wait);
};
"""


def encode_audio(path: Path, samples: FloatArray) -> None:
    codec, rate = CODECS[path.suffix[1:]]
    options = {"b": "64000", "compression_level": "1" if codec == "libopus" else "7"}  # fast
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono", options=options)
        for minute in np.array_split(samples, 60):
            frame = av.AudioFrame.from_ndarray(minute[None].copy(), "fltp", "mono")
            frame.sample_rate = SAMPLE_RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def build_index(speech_directory: Path, work_directory: Path) -> None:
    (work_directory / "corpus").mkdir(parents=True)
    clips = map(read_samples, sorted((speech_directory / "read/audio").iterdir()))
    hour = np.concatenate([*clips])[: to_samples(HOUR_S)]
    for name in CODECS:
        encode_audio(work_directory / f"hour.{name}", hour)
    real_index, rng = speechseq.Index(work_directory / "real"), np.random.default_rng(0)
    real_index.add(work_directory / "hour.flac")
    (shard,) = real_index.store.open_shards()
    segments = [
        *zip(reconstruct_segments(real_index, shard), shard.segments["start"].tolist(), strict=True)
    ]
    paths = [work_directory / f"corpus/{n}.{[*CODECS][n % len(CODECS)]}" for n in range(HOURS)]
    for path in paths:
        os.link(work_directory / f"hour{path.suffix}", path)
    with open_writer(work_directory / "index") as writer:
        for path in paths:
            spool = SegmentSpool()
            for segment, start in segments:
                spool.append(perturb_segment(segment, start, rng))
            recording = Recording.from_path(path).with_digest()
            model_digest = real_index.store.weights.digest
            writer.add_recording(
                EmbeddedRecording(recording, "auto", HOUR_S, None, model_digest, spool)
            )


def measure_latencies(
    directory: Path, address: str, queries: list[Path]
) -> list[tuple[str, float, float]]:
    """Return, per query, the first hit's format and the search and page latencies in seconds."""
    index, rows = speechseq.Index(directory, threads=1), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
        )
        page = browser.new_page()
        page.add_init_script(TIMER_SCRIPT)
        page.goto(address)
        page.click("#query-text")  # autoplay requires a user gesture
        for query in [queries[0], *queries]:
            start_time = time.perf_counter()
            first_hit, *_ = index.search(query, top=TOP)
            search_s = time.perf_counter() - start_time
            with page.expect_console_message() as message:
                page.set_input_files("#file-input", query)
            page.wait_for_timeout(SETTLE_MS)
            page.keyboard.press("Escape")
            rows.append((first_hit.path.suffix[1:], search_s, float(message.value.text)))
    return rows[1:]


def main(speech_directory: Path, work_directory: Path) -> None:
    work_directory = work_directory.resolve() / "page"
    if not work_directory.exists():
        build_index(speech_directory, work_directory)
    queries = sorted((speech_directory / "read/queries").iterdir())[:QUERY_COUNT]
    command = [
        sys.executable,
        "-m",
        "speechseq",
        "serve",
        "-i",
        work_directory / "index",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            rows = measure_latencies(
                work_directory / "index", server.stdout.readline().strip(), queries
            )
        finally:
            server.terminate()
    table = []
    for name in [*sorted({name for name, *_ in rows}), "all"]:
        search_s, page_s = zip(*(row[1:] for row in rows if name in (row[0], "all")), strict=True)
        ratios = np.divide(page_s, search_s)
        times = (f"{1000 * median(seconds):.0f}" for seconds in (search_s, page_s))
        table.append([name, len(page_s), *times, f"{median(ratios):.2f}", f"{max(ratios):.2f}"])
    print_table(["First hit in", "Queries", "Search, ms", "Page, ms", "Ratio", "Worst"], table)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
