"""Peak memory for ten minutes and for three hours, and `align` on the three hours.

Usage: python benchmarks/long_recording.py SPEECH

The long recording is the first hour of `read`, with silence after each chapter. The text that is
aligned lacks one sentence in 25, and has one in 25 that is not spoken.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from corpora import (
    COMMAND,
    compute_boundary_errors,
    compute_wer,
    group_by_chapter,
    read_samples,
    read_word_times,
    save_flac,
)

from speechseq.core.timing import Span, to_samples, to_seconds
from speechseq.core.transcript import Transcript
from speechseq.formats.datasets import read_labels
from speechseq.text.alignment.aligner import align_text

ERROR_INTERVAL = 25


def write_recordings(speech_directory: Path, temporary_directory: Path) -> None:
    """Run in a separate process, because a child inherits its parent's peak memory."""
    parts, sentences, end = [], [], 0
    for labels in group_by_chapter(speech_directory / "read").values():
        if end >= to_samples(3 * 3600):
            break
        start = end
        for label in labels:
            parts.append(read_samples(label.path))
            sentences.append(
                [str(label.path), label.text, to_seconds(end), to_seconds(len(parts[-1]))]
            )
            end += len(parts[-1])
        parts.append(np.zeros(2 * (end - start), np.float32))
        end += len(parts[-1])
    speech_samples = np.concatenate([part for part in parts if part.any()])
    save_flac(temporary_directory / "short.flac", speech_samples[: to_samples(600)])
    save_flac(temporary_directory / "long.flac", np.concatenate(parts))
    (temporary_directory / "sentences.json").write_text(json.dumps(sentences))


def measure_transcription(path: Path) -> Transcript:
    child = subprocess.Popen([COMMAND, "transcribe", path, "-o", path.parent, "-f", "json"])
    peak_kb = os.wait4(child.pid, 0)[2].ru_maxrss
    transcript = Transcript.from_dict(json.loads(path.with_suffix(".json").read_bytes()))
    print(f"{transcript.duration / 60:.0f} min: {peak_kb / 1024:.0f} MB peak memory", flush=True)
    return transcript


def evaluate_alignment(speech_directory: Path, sentences: list, transcript: Transcript) -> None:
    unspoken, lines, injected_errors = iter(read_labels(speech_directory / "hard/text.tsv")), [], []
    for n, (_, text, start, duration_s) in enumerate(sentences):
        if n % ERROR_INTERVAL == 5:
            injected_errors.append(Span(start, start + duration_s))
            continue
        if n % ERROR_INTERVAL == 18:
            lines.append(next(unspoken).text)
            injected_errors.append(Span(start - 1, start + 1))
        lines.append(text)
    start_time = time.perf_counter()
    aligned = align_text(lines, transcript)
    seconds = time.perf_counter() - start_time
    starts = [start for _, _, start, _ in sentences]
    words = []
    for word in (word for segment in aligned.segments for word in segment.words):
        path, _, start, _ = sentences[np.searchsorted(starts, word.start, "right") - 1]
        words.append((Path(path), word.word, Span(word.start - start, word.end - start)))
    errors = compute_boundary_errors(read_word_times(speech_directory / "read"), words)
    overlaps = np.array(
        [
            [d.start < f.end and f.start < d.end for f in injected_errors]
            for d in aligned.disagreements
        ]
    )
    print(
        f"align: {seconds:.1f} s after recognition; {errors.size} word boundaries, median error",
        f"{np.median(errors) * 1000:.0f} ms, {(errors <= 0.1).mean():.1%} within 0.1 s;",
        f"{overlaps.any(axis=0).sum()} of {len(injected_errors)} errors flagged,",
        f"and {(~overlaps.any(axis=1)).sum()} false alarms",
    )


def main(speech_directory: Path, temporary_directory: Path) -> None:
    subprocess.run([sys.executable, __file__, speech_directory, temporary_directory], check=True)
    sentences = json.loads((temporary_directory / "sentences.json").read_bytes())
    measure_transcription(temporary_directory / "short.flac")
    transcript = measure_transcription(temporary_directory / "long.flac")
    error_rate = compute_wer([" ".join(text for _, text, _, _ in sentences)], [transcript.text])
    speech_s = sum(duration_s for *_, duration_s in sentences)
    print(f"WER {error_rate:.2f}% on {speech_s / 60:.0f} min of speech")
    evaluate_alignment(speech_directory, sentences, transcript)


if __name__ == "__main__":
    if sys.argv[2:]:
        write_recordings(*map(Path, sys.argv[1:]))
    else:
        with tempfile.TemporaryDirectory() as directory:
            main(Path(sys.argv[1]), Path(directory))
