"""Recipe for `search.safetensors`: train the networks and quantizer, then calibrate the scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from speechseq.core.arrays import FloatArray
from speechseq.embedding.frame_codec import FrameCodec
from speechseq.embedding.ivfpq import train_quantizer
from speechseq.embedding.windows import WINDOW_LENGTHS
from speechseq.models.autoencoder import SearchNetwork
from speechseq.models.checkpoint import save_weights
from speechseq.models.config import RecurrentConfig
from speechseq.models.pretrained import SEARCH_ENCODER
from speechseq.models.whisper.encoder import SearchEncoder
from speechseq.training.checkpoint import export_weights
from speechseq.training.data.corpus import Clip
from speechseq.training.data.feature_cache import CachedExample, FeatureCache
from speechseq.training.data.feature_quantization import dequantize_features
from speechseq.training.embedding.batches import BatchSampler
from speechseq.training.embedding.calibration import calibrate_scores
from speechseq.training.embedding.dataset import (
    add_pseudo_words,
    build_corpus_examples,
    build_query_examples,
)
from speechseq.training.embedding.losses import compute_search_losses
from speechseq.training.trainer import Schedule, train_network
from speechseq.training.work_directory import create_training_directory

QUERY_COUNT, FOREIGN_QUERY_COUNT, VALIDATION_QUERY_COUNT = 64_000, 5_000, 1_000
MAX_QUERIES_PER_CLIP = 12
IVF_LIST_COUNT = 2048
QUANTIZER_EXAMPLE_COUNT = 1200
VECTORS_PER_LIST = 50
BACKGROUND_EXAMPLE_COUNT, BACKGROUND_FRAMES = 120, 50


def train_search(
    clips: Sequence[Clip],
    foreign_clips: Sequence[Clip],
    work_directory: Path,
    output_path: Path,
    steps: int,
    threads: int,
    config: RecurrentConfig,
    max_gradient_norm: float,
) -> None:
    """Train on aligned English `clips` and unaligned `foreign_clips`, and write `output_path`."""
    torch.manual_seed(0)
    directory = create_training_directory(work_directory)
    encoder, cache = (
        SearchEncoder(SEARCH_ENCODER, threads),
        FeatureCache(directory / "search", threads),
    )
    training_clips = [clip for clip in clips if not clip.is_held_out]
    held_out_clips = [clip for clip in clips if clip.is_held_out]
    foreign_clips = [add_pseudo_words(clip) for clip in foreign_clips]

    def build_examples(
        prefix: str, subset: Sequence[Clip], query_count: int
    ) -> tuple[list[CachedExample], ...]:
        if not subset:
            return [], []
        query_count = min(query_count, MAX_QUERIES_PER_CLIP * len(subset))
        return (
            build_corpus_examples(f"{prefix}corpus", subset, encoder, cache),
            build_query_examples(f"{prefix}queries", subset, query_count, encoder, cache),
        )

    corpus, queries = build_examples("", training_clips, QUERY_COUNT)
    foreign_corpus, foreign_queries = build_examples("foreign-", foreign_clips, FOREIGN_QUERY_COUNT)
    sampler = BatchSampler(corpus + foreign_corpus, queries + foreign_queries)
    validation_sampler = BatchSampler(
        *build_examples("validation-", held_out_clips, VALIDATION_QUERY_COUNT)
    )
    validation_batches = [
        validation_sampler.sample_batch(np.random.default_rng(seed)) for seed in range(4)
    ]
    network = SearchNetwork(config)
    network.projection.standardise.statistics.copy_(torch.from_numpy(cache.statistics))

    def compute_metrics() -> dict[str, float]:
        losses = [compute_search_losses(network, batch) for batch in validation_batches]
        return {
            f"held-out {name}": float(np.mean([batch_losses[name] for batch_losses in losses]))
            for name in ("dtw", "vectors")
        }

    schedule = Schedule(
        steps, learning_rate=4e-3, weight_decay=0.1, max_gradient_norm=max_gradient_norm
    )
    # A run resumes only from a checkpoint with the same hyperparameters.
    hyperparameters = (
        steps,
        config.cell,
        config.depth,
        config.bidirectional,
        max_gradient_norm,
        len(foreign_clips),
    )
    checkpoint = directory / f"search-{'-'.join(map(str, hyperparameters))}.checkpoint"
    train_network(
        network,
        lambda _, rng: compute_search_losses(network, sampler.sample_batch(rng)),
        compute_metrics,
        schedule,
        checkpoint,
    )
    with torch.no_grad():
        arrays = export_weights(network)
        arrays |= _fit_index_arrays(network, corpus, foreign_corpus)
    uncalibrated_path = directory / "search-uncalibrated.safetensors"
    save_weights(uncalibrated_path, SEARCH_ENCODER, "search", arrays, cells=config.to_dict())
    calibration = calibrate_scores(uncalibrated_path, held_out_clips, threads)
    save_weights(
        output_path,
        SEARCH_ENCODER,
        "search",
        arrays,
        calibration=calibration,
        steps=steps,
        cells=config.to_dict(),
    )


def _fit_index_arrays(
    network: SearchNetwork, english: Sequence[CachedExample], foreign: Sequence[CachedExample]
) -> dict[str, np.ndarray]:
    """Fit the frame codec, IVF-PQ quantizer and background to English and foreign speech alike."""
    rng = np.random.default_rng(0)
    examples = [*english[: QUANTIZER_EXAMPLE_COUNT // 2], *foreign[: QUANTIZER_EXAMPLE_COUNT // 2]]
    standardized = (dequantize_features(example.features) for example in examples)
    sequences: list[FloatArray] = [
        network.projection.forward_standardized(features)[0].numpy() for features in standardized
    ]
    frames = np.concatenate(sequences)
    statistics = np.stack([frames.mean(axis=0), frames.std(axis=0)])
    vectors = []
    for length in WINDOW_LENGTHS:
        starts = rng.integers(
            len(frames) - length, size=IVF_LIST_COUNT * VECTORS_PER_LIST // len(WINDOW_LENGTHS)
        )
        windows = torch.from_numpy(frames[starts[:, None] + np.arange(length)])
        vectors += [network.encoder(batch).numpy() for batch in torch.split(windows, 1024)]
    centroids, codebook = train_quantizer(np.concatenate(vectors), IVF_LIST_COUNT)
    background_indices = rng.permutation(len(sequences))[:BACKGROUND_EXAMPLE_COUNT]
    background = np.concatenate(
        [sequences[i][len(sequences[i]) // 4 :][:BACKGROUND_FRAMES] for i in background_indices]
    )
    return {
        "frame_statistics": statistics,
        "centroids": centroids,
        "codebook": codebook,
        "background": FrameCodec(statistics).pack_frames(background),
    }
