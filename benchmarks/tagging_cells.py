"""Recurrent cells compared on slot filling, on one core. CPU time reduces the effect of load.

Usage: python benchmarks/tagging_cells.py text/snips WORK [STEPS] [CELL...]

The frozen features are shared by all cells, and their computation is not timed.
"""

import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from tagging_quality import compute_slot_metrics, read_sentences

import speechseq
from speechseq.models.config import CELLS, TaggerConfig
from speechseq.training.tagger.dataset import load_dataset
from speechseq.training.tagger.recipe import TaggerTrainingOptions, prepare_data, train_tagger


def measure_cpu_time(function) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def main(snips: Path, work_directory: Path, steps: int, cells: list[str]) -> None:
    prepared = prepare_data(
        load_dataset(snips / "train.conll", None, None, None, 0), TaggerConfig(), 1
    )
    texts = [" ".join(sentence.words) for sentence in read_sentences(snips / "dev.conll")]
    print("| Cell | Slot F1 | Label accuracy, % | Training time | Sentences per second |")
    for cell in cells:
        cell_data = prepared._replace(
            metadata=replace(prepared.metadata, config=TaggerConfig(cell))
        )
        training_s = measure_cpu_time(
            partial(
                train_tagger,
                cell_data,
                TaggerTrainingOptions(steps=steps),
                work_directory / cell,
                1,
            )
        )
        tagger = speechseq.Tagger(work_directory / cell, threads=1)
        f1, accuracy = compute_slot_metrics(tagger, snips / "dev.conll")
        rate = len(texts) / min(
            measure_cpu_time(partial(tagger.tag_texts, texts)) for _ in range(2)
        )
        row = f"`{cell}` | {100 * f1:.1f} | {100 * accuracy:.1f} | {training_s:.0f} s | {rate:.0f}"
        print(f"| {row} |", flush=True)


if __name__ == "__main__":
    snips, work_directory, *rest = sys.argv[1:]
    main(Path(snips), Path(work_directory), int(rest[0]) if rest else 500, rest[1:] or list(CELLS))
