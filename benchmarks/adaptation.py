"""The effect of unsupervised `adapt` on MAP, and its run time. It never sees the queries.

Usage: python benchmarks/adaptation.py SPEECH [SET...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from corpora import print_table, read_samples, save_flac

import speechseq
from speechseq.evaluation.search import compute_search_metrics, search_queries
from speechseq.formats.datasets import Label, read_labels
from speechseq.training.adaptation.dataset import InMemoryAudio
from speechseq.training.data import augmentation

SETS = ("arabic", "read", "telephone")


def simulate_telephone_channel(
    corpus: list[Label], babble_labels: list[Label], directory: Path
) -> list[Label]:
    """Write copies of `corpus` with reverberation, babble and a 300-3400 Hz band-pass filter."""
    rng = np.random.default_rng(0)
    babble_sources = [InMemoryAudio(read_samples(t.path)) for t in babble_labels]
    degraded = []
    for label in corpus:
        samples = augmentation.add_reverberation(read_samples(label.path), rng)
        samples = augmentation.mix_at_snr(
            samples,
            augmentation.generate_babble(len(samples), rng, babble_sources),
            rng.uniform(10, 15),
        )
        samples = augmentation.apply_band_pass(samples, 300, 3400, rng)
        path = save_flac(directory / f"{label.path.stem}.flac", samples / np.abs(samples).max())
        degraded.append(Label(path, label.text))
    return degraded


def main(speech_directory: Path, set_names: list[str], temporary_directory: Path) -> None:
    rows = []
    for name in set_names:
        set_directory = speech_directory / ("arabic" if name == "arabic" else "read")
        corpus, queries = (
            read_labels(set_directory / table) for table in ("text.tsv", "queries.tsv")
        )
        if name == "telephone":
            babble_labels = read_labels(speech_directory / "train/text.tsv")[::40]
            corpus = simulate_telephone_channel(corpus, babble_labels, temporary_directory / "line")
        index = speechseq.Index(temporary_directory / name)
        report = index.add(*(label.path for label in corpus))
        hours = index.info().hours
        before = compute_search_metrics(
            corpus, queries, search_queries(index, queries, report), hours
        )
        start_time = time.perf_counter()
        result, seconds = index.adapt(), time.perf_counter() - start_time
        after = compute_search_metrics(
            corpus, queries, search_queries(index, queries, report), hours
        )
        old_map, new_map = before.mean_average_precision, after.mean_average_precision
        rows.append(
            [
                f"{name}, {hours:.1f} h",
                "kept" if result and result.is_better else "discarded",
                f"{old_map:.3f} to {new_map:.3f}",
                f"{(new_map - old_map) / (1 - old_map):.0%}",
                f"{before.recall:.0%} to {after.recall:.0%}",
                f"{before.false_alarms_per_hour:.1f} to {after.false_alarms_per_hour:.1f}",
                f"{seconds:.0f}",
            ]
        )
    header = (
        "Adapted model",
        "MAP",
        "Relative error reduction",
        "Recall at 0.5",
        "False alarms per hour",
        "Time, s",
    )
    print_table(["Corpus", *header], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]), sys.argv[2:] or list(SETS), Path(temporary_directory))
