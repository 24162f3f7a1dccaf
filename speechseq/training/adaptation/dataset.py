"""Clean and augmented encoder features of a sample of the indexed corpus."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from speechseq.audio.channels import downmix_channels
from speechseq.audio.decoding.reader import read_span
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import EMBEDDING_HOP, MEL_FRAMES_PER_EMBEDDING_FRAME, Span, to_seconds
from speechseq.embedding.model import MIN_CORPUS_FRAMES, compute_encoder_features
from speechseq.index.reader import IndexReader
from speechseq.models.pretrained import SEARCH_ENCODER
from speechseq.models.whisper.encoder import SearchEncoder
from speechseq.models.whisper.features import compute_log_mel
from speechseq.parallel import ordered_map
from speechseq.pipeline.reindexing import AudioSource
from speechseq.progress import iter_with_progress
from speechseq.search.discovery.sampling import FrameSample
from speechseq.training.data import augmentation
from speechseq.training.data.feature_quantization import QuantizedFeatures, quantize_features

DURATION_PERCENTAGES = (86, 92, 96, 104, 108, 114)  # speed perturbation also changes the voice
DEGRADATION_PROBABILITY = 0.3
CHUNK_FRAME_RANGE = (12, 40)
MIN_WINDOW_FRAMES = 32
BABBLE_SOURCE_COUNT = 32
MAX_COPIES = 6
MIN_AUGMENTED_FRAMES = 40_000  # a small corpus gets several augmented copies


@dataclass(frozen=True)
class InMemoryAudio:
    """A babble source that is already decoded."""

    samples: FloatArray

    def load_samples(self) -> FloatArray:
        return self.samples


@dataclass(frozen=True)
class AdaptationDataset:
    """Features for each embedding frame of `sample`."""

    sample: FrameSample
    clean_features: QuantizedFeatures  # (frames, features), encoded as for indexing
    augmented_features: QuantizedFeatures  # (copies, frames, features), encoded as queries
    frame_powers: FloatArray  # (frames,)

    @classmethod
    def from_sample(
        cls,
        sample: FrameSample,
        reader: IndexReader,
        sources: Mapping[int, AudioSource],
        threads: int,
    ) -> AdaptationDataset:
        """Decode and encode the audio of `sample`. `sources` is keyed by recording ID."""
        statistics = reader.weights["projection.standardise.statistics"]
        verified_durations_s = {
            entry.recording_id: entry.verified_duration_s for entry in reader.catalog.list_entries()
        }
        encoder, frame_count = SearchEncoder(SEARCH_ENCODER, threads), len(sample.frames)
        copy_count = min(MAX_COPIES, -(-MIN_AUGMENTED_FRAMES // frame_count))
        features = np.empty((1 + copy_count, frame_count, SEARCH_ENCODER.feature_count), np.int8)
        powers = np.empty(frame_count, np.float32)

        def encode_segment(job: tuple[int, FloatArray, list[InMemoryAudio]]) -> None:
            first_frame, samples, babble_sources = job
            rng = np.random.default_rng(first_frame)
            rows = slice(first_frame, first_frame + len(samples) // EMBEDDING_HOP)
            powers[rows] = samples.reshape(-1, EMBEDDING_HOP).var(axis=1)
            versions = [compute_encoder_features(encoder, samples, MIN_CORPUS_FRAMES)]
            versions += [
                _encode_augmented(encoder, samples, rng, babble_sources) for _ in range(copy_count)
            ]
            features[:, rows] = quantize_features(np.stack(versions), statistics)

        results = ordered_map(
            encode_segment, _read_segments(sample, sources, verified_durations_s), threads
        )
        deque(iter_with_progress(results, "Encoding a corpus sample", len(sample.segments)), 0)
        return cls(sample, features[0], features[1:], powers)


def _read_segments(
    sample: FrameSample,
    sources: Mapping[int, AudioSource],
    verified_durations_s: Mapping[int, float],
) -> Iterator[tuple[int, FloatArray, list[InMemoryAudio]]]:
    """Yield each segment's first frame in `sample`, its waveform, and recent ones for babble."""
    babble_sources: deque[InMemoryAudio] = deque(maxlen=BABBLE_SOURCE_COUNT)
    rows = sample.segments[["recording", "channel", "start", "n_frames", "first"]].tolist()
    for _, group in groupby(
        zip(sample.block_ids.tolist(), rows, strict=True), lambda pair: pair[0]
    ):
        block_rows = [row for _, row in group]
        recording_id, start = block_rows[0][0], min(row[2] for row in block_rows)
        end = max(
            segment_start + frame_count * EMBEDDING_HOP
            for _, _, segment_start, frame_count, _ in block_rows
        )
        (file, channel_mode), span = sources[recording_id], Span(to_seconds(start), to_seconds(end))
        block_samples = read_span(
            file.path, span, verified_duration_s=verified_durations_s[recording_id]
        )
        block_samples = downmix_channels(block_samples) if channel_mode == "mix" else block_samples
        for _, channel, segment_start, frame_count, first_frame in block_rows:
            samples = block_samples[min(channel, len(block_samples) - 1), segment_start - start :][
                : frame_count * EMBEDDING_HOP
            ]
            samples = np.pad(samples, (0, frame_count * EMBEDDING_HOP - len(samples)))
            if samples.std():
                babble_sources.append(InMemoryAudio(samples))
            yield first_frame, samples, [*babble_sources]


def _encode_augmented(
    encoder: SearchEncoder,
    samples: FloatArray,
    rng: np.random.Generator,
    babble_sources: list[InMemoryAudio],
) -> FloatArray:
    """Augment `samples`, encode them in query-length chunks, and realign to the clean frames."""
    percent, frame_count = int(rng.choice(DURATION_PERCENTAGES)), len(samples) // EMBEDDING_HOP
    samples = augmentation.change_speed(samples, percent)
    if (
        babble_sources
        and frame_count > CHUNK_FRAME_RANGE[0]
        and rng.random() < DEGRADATION_PROBABILITY
    ):
        samples = augmentation.degrade_audio(samples, rng, babble_sources)
    mel = compute_log_mel(samples)
    boundaries = MEL_FRAMES_PER_EMBEDDING_FRAME * np.cumsum(
        rng.integers(*CHUNK_FRAME_RANGE, frame_count)
    )
    chunks = np.split(mel, boundaries[boundaries < len(mel)])
    features = np.concatenate([encoder(chunk, MIN_WINDOW_FRAMES) for chunk in chunks])
    rows = ((np.arange(frame_count) + 0.5) * percent / 100).astype(int)
    return features.take(rows, axis=0, mode="clip")
