"""`train recognizer` on small datasets.

Usage: python benchmarks/own_language.py SPEECH WORK [SET...]

No foreign language of SPEECH has more than 20 clips, so a set pools related ones, and every fifth
clip is a test clip. `greek-N` is N minutes of English transliterated into Greek letters, and is
tested on other speakers. The test clips are decoded with `transcribe`.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from corpora import print_table

import speechseq
from speechseq.audio.decoding.reader import FULL_SPAN, read_blocks
from speechseq.core.timing import to_seconds
from speechseq.evaluation.transcription import compute_custom_model_metrics
from speechseq.formats.datasets import Label, read_labels
from speechseq.models.checkpoint import read_metadata
from speechseq.training.data.corpus import Clip

LANGUAGE_POOLS = {
    "turkic": "cv ky sah tt",  # in Cyrillic
    "romance": "ca eo es ia it pt rm ro",
    "chinese": "zh",
}
GREEK = str.maketrans("abcdefghijklmnopqrstuvwxyz", "αβψδεφγηιξκλμνοπϙρστθωϝχυζ")
ENGLISH_TEST_COUNT = 60


def split_pooled_languages(
    speech_directory: Path, codes: list[str]
) -> tuple[list[Label], list[Label]]:
    labels = read_labels(speech_directory / "languages/text.tsv")
    labels = [label for label in labels if label.path.stem.split("-")[0] in codes]
    return [label for n, label in enumerate(labels) if n % 5], labels[::5]


def split_transliterated_english(
    speech_directory: Path, minutes: float
) -> tuple[list[Label], list[Label]]:
    labels = read_labels(speech_directory / "train/text.tsv")
    training, tests, seconds = [], [], 0.0
    for label_index in np.random.default_rng(0).permutation(len(labels)):
        label = Label(labels[label_index].path, labels[label_index].text.lower().translate(GREEK))
        # The shipped BiLSTM was not trained on the held-out speakers.
        if Clip(label.path.stem, [], label.path).is_held_out:
            tests.append(label)
        elif seconds < 60 * minutes:
            training.append(label)
            seconds += to_seconds(max(block.end for block in read_blocks(label.path, FULL_SPAN)))
    return training, tests[:ENGLISH_TEST_COUNT]


def measure_set(
    speech_directory: Path, work_directory: Path, name: str, options: list[str]
) -> list[object]:
    if name in LANGUAGE_POOLS:
        training, tests = split_pooled_languages(speech_directory, LANGUAGE_POOLS[name].split())
    else:
        training, tests = split_transliterated_english(
            speech_directory, float(name.removeprefix("greek-"))
        )
    manifest, model = work_directory / f"{name}.jsonl", work_directory / f"{name}.safetensors"
    rows = (json.dumps({"path": str(t.path.absolute()), "text": t.text}) for t in training)
    manifest.write_text("\n".join(rows))
    start_time, usage_before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = ["train", "recognizer", manifest, "-o", model, "--overwrite", *options]
    subprocess.run([sys.executable, "-m", "speechseq", *command], check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - start_time
    usage_after = resource.getrusage(resource.RUSAGE_CHILDREN)
    held_out_metrics = read_metadata(model)["held_out"]
    transcriber, metrics = speechseq.Transcriber(weights=model, threads=1), []
    for decoder in ("ctc", "greedy"):
        transcripts = transcriber.transcribe(*(test.path for test in tests), decoder=decoder)
        metrics.append(compute_custom_model_metrics(tests, transcripts, model))
    cpu_s = (
        usage_after.ru_utime + usage_after.ru_stime - usage_before.ru_utime - usage_before.ru_stime
    )
    return [
        name,
        f"{held_out_metrics['training_minutes']:.0f} min",
        len(tests),
        *(
            f"{r['character_error_rate']:.1%}, {r['word_error_rate']:.1%}"
            for r in [*metrics, held_out_metrics]
        ),
        f"{seconds / 60:.1f} min",
        f"{cpu_s / 60:.1f} min",
    ]


def main(speech_directory: Path, work_directory: Path, arguments: list[str]) -> None:
    """Options after the set names in `arguments` are passed to `train recognizer`."""
    set_count = next((n for n, a in enumerate(arguments) if a.startswith("-")), len(arguments))
    work_directory.mkdir(parents=True, exist_ok=True)
    rows = [
        measure_set(speech_directory, work_directory, n, arguments[set_count:])
        for n in arguments[:set_count] or ["turkic"]
    ]
    header = [
        "Set",
        "Training audio",
        "Test clips",
        "Test (CER, WER)",
        "Test, greedy",
        "Held-out",
        "Time",
        "CPU time",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
