"""How much speech the segmenter loses. Usage: python benchmarks/segmentation.py SPEECH"""

import sys
from pathlib import Path

import numpy as np
from corpora import print_table, read_samples, read_word_times

from speechseq.audio.buffers import AudioBlock
from speechseq.audio.segmentation import segment_speech
from speechseq.core.timing import to_samples, to_seconds
from speechseq.training.data import augmentation

SENTENCE_COUNT = 240
TOLERANCE_S = 0.02  # the precision of the reference times


def main(speech_directory: Path) -> None:
    rng = np.random.default_rng(0)
    times = read_word_times(speech_directory / "read")
    paths = [sorted(times)[i] for i in rng.permutation(len(times))[:SENTENCE_COUNT]]
    sentences = [samples / samples.std() / 20 for samples in map(read_samples, paths)]
    offsets = np.cumsum([0, *map(len, sentences)])
    words = [
        (offset + to_samples(span.start + TOLERANCE_S), offset + to_samples(span.end - TOLERANCE_S))
        for path, offset in zip(paths, offsets, strict=False)
        for _, span in times[path]
    ]
    clean = np.concatenate(sentences)
    uneven = np.concatenate([s * 10 ** (-25 / 20 * (n % 2)) for n, s in enumerate(sentences)])

    def add_background(samples, generate, min_snr_db, max_snr_db):
        """Add a new background about every 10 s, at an SNR relative to the louder speaker."""
        parts = [
            generate(len(part), rng)
            for part in np.array_split(samples, len(samples) // to_samples(10))
        ]
        gains = 10 ** (-rng.uniform(min_snr_db, max_snr_db, len(parts)) / 20) / 20
        return samples + np.concatenate(
            [p * g / (p.std() + 1e-9) for p, g in zip(parts, gains, strict=True)]
        )

    conditions = {
        "Clean": lambda: clean,
        "Every other sentence 25 dB quieter": lambda: uneven,
        "The same, with noise 10 dB below the quiet sentences": lambda: add_background(
            uneven, augmentation.generate_noise, 35, 35
        ),
        "Music 0 to 10 dB below the speech": lambda: add_background(
            clean, augmentation.generate_music, 0, 10
        ),
        "Changing noise 0 to 20 dB below the speech": lambda: add_background(
            clean, augmentation.generate_noise, 0, 20
        ),
    }
    rows = []
    for name, generate in conditions.items():
        samples = generate().astype(np.float32)
        blocks = (
            AudioBlock(n, samples[None, n : n + 80_000]) for n in range(0, len(samples), 80_000)
        )
        segment_ids = np.zeros(len(samples), np.int16)
        for segment_id, segment in enumerate(segment_speech(blocks), 1):
            segment_ids[segment.start : segment.start + len(segment.samples)] = segment_id
        lost = np.concatenate([segment_ids[start:end] == 0 for start, end in words]).mean()
        cut_count = sum(
            not segment_ids[start:end].all() or np.ptp(segment_ids[start:end]) > 0
            for start, end in words
        )
        rows.append([name, f"{lost:.2%}", cut_count, f"{(segment_ids == 0).mean():.1%}"])
    print(f"{len(words)} timed words in {to_seconds(len(clean)) / 60:.0f} minutes\n")
    print_table(
        ["Condition", "Word duration lost", "Words split or truncated", "Audio skipped"], rows
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
