"""Tagging against a BERT-base token classifier in transformers, in one run, with models loaded.

Usage: python benchmarks/tagging_speed.py MODEL text/snips/test.conll [THREADS]

The baseline's head is untrained, which does not affect speed. Its batches are sorted by length.
Each round reloads the tagger and clears its word caches.
"""

import sys
import time
from pathlib import Path

import torch
from tagging_quality import read_sentences
from transformers import AutoModelForTokenClassification, AutoTokenizer, logging

import speechseq
from speechseq.parallel import get_cpu_count
from speechseq.tagging import features, tokenization
from speechseq.text.normalization import verbalize_word

BASELINE_MODEL, BATCH_SIZE, SINGLE_SENTENCE_COUNT = "google-bert/bert-base-uncased", 32, 100


def measure_times(function) -> tuple[float, float]:
    """Return the wall time and the CPU time of `function`, in seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - wall, time.process_time() - cpu


def time_tagger(model: str, threads: int, batches: list[list[str]]) -> tuple[float, float]:
    tagger = speechseq.Tagger(model, threads=threads)
    tagger.tag_text("warm up 1")
    for cached in (verbalize_word, features.hash_character_ngrams, tokenization._tokenize_chunk):
        cached.cache_clear()
    return measure_times(lambda: [tagger.tag_texts(batch) for batch in batches])


def main(model: str, test: Path, threads: int) -> None:
    logging.set_verbosity_error()
    torch.set_num_threads(threads)
    texts = [" ".join(sentence.words) for sentence in read_sentences(test)]
    tokenizer = AutoTokenizer.from_pretrained(BASELINE_MODEL)
    baseline = AutoModelForTokenClassification.from_pretrained(BASELINE_MODEL, num_labels=79).eval()

    def time_baseline(batches: list[list[str]]) -> tuple[float, float]:
        def predict_batch(batch: list[str]) -> list:
            inputs = tokenizer(batch, padding=True, return_tensors="pt")
            with torch.inference_mode():
                return baseline(**inputs).logits.argmax(2).tolist()

        predict_batch(["warm up 1"])
        return measure_times(lambda: list(map(predict_batch, batches)))

    def compare_speed(
        name: str, tagger_batches: list[list[str]], baseline_batches: list[list[str]]
    ) -> None:
        count = sum(map(len, tagger_batches))
        wall_s, cpu_s = min(time_tagger(model, threads, tagger_batches) for _ in range(3))
        baseline_wall_s, baseline_cpu_s = time_baseline(baseline_batches)
        print(
            f"{name}: {count / wall_s:.0f} against {count / baseline_wall_s:.0f} sentences/s, "
            f"speedup {baseline_wall_s / wall_s:.1f}x ({baseline_cpu_s / cpu_s:.1f}x by CPU time)"
        )

    ordered = sorted(texts, key=lambda text: len(tokenizer(text).input_ids))
    batches = [ordered[start : start + BATCH_SIZE] for start in range(0, len(texts), BATCH_SIZE)]
    singles = [[text] for text in texts[:SINGLE_SENTENCE_COUNT]]
    compare_speed("a file", [texts], batches)
    compare_speed("one by one", singles, singles)
    baseline.to(torch.bfloat16)
    compare_speed("a file, with the baseline in bf16", [texts], batches)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else get_cpu_count())
