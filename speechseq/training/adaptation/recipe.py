"""`adapt`: alternate pair discovery and fine-tuning, then validate on held-out speech."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from speechseq.core.timing import EMBEDDING_HOP, to_seconds
from speechseq.embedding.model import SearchModel
from speechseq.embedding.records import FRAMES_PER_HOUR
from speechseq.errors import IndexAccessError
from speechseq.index.provenance import build_provenance
from speechseq.index.reader import IndexReader
from speechseq.models.autoencoder import SearchNetwork
from speechseq.models.checkpoint import Weights, save_weights
from speechseq.models.config import RecurrentConfig
from speechseq.models.pretrained import SEARCH_ENCODER
from speechseq.pipeline.reindexing import AudioSource
from speechseq.progress import get_console
from speechseq.search.discovery.duplicates import find_duplicates
from speechseq.search.discovery.sampling import FrameSample
from speechseq.training.adaptation.candidate import CandidateModel
from speechseq.training.adaptation.comparison import ValidationResult, compare_models
from speechseq.training.adaptation.dataset import AdaptationDataset
from speechseq.training.adaptation.labels import TermLabel, TermSpans, locate_labels
from speechseq.training.adaptation.pairs import QUERIES_PER_BATCH, PairSampler, discover_pairs
from speechseq.training.adaptation.splitting import select_held_out_frames
from speechseq.training.checkpoint import export_weights
from speechseq.training.embedding.losses import compute_search_losses
from speechseq.training.trainer import Schedule, train_network

SAMPLE_FRAMES = 2 * FRAMES_PER_HOUR
MIN_PAIRS = 20
# Tuned on held-out training speakers, also time-reversed and over a telephone channel.
ROUND_COUNT = 4
INTERPOLATION_WEIGHT = 0.7  # of the fine-tuned weights; the old ones limit forgetting
EPOCHS_PER_ROUND = 8
ROUND_STEP_RANGE = (30, 100)
LEARNING_RATE, LOGIT_SCALE = 1e-3, 0.5


def adapt_search_model(
    reader: IndexReader,
    sources: Mapping[int, AudioSource],
    labels: Sequence[TermLabel],
    output_path: Path,
    threads: int,
) -> ValidationResult:
    """Fine-tune the index's model, and write it to `output_path` if it validates as better.

    `sources` is keyed by recording ID. Raises `IndexAccessError` if the corpus has too few pairs.
    """
    weights = reader.weights
    labeled_block_ids = {label.block_id for label in labels}
    sample = FrameSample.from_shards(reader.open_shards(), SAMPLE_FRAMES, labeled_block_ids)
    sample = sample.select_segments(
        ~find_duplicates(sample, SearchModel(weights, threads).load_networks())[0]
    )
    is_held_out = select_held_out_frames(sample, sources, labeled_block_ids)
    if is_held_out.all() or not is_held_out.any():
        raise _make_insufficient_data_error(reader, sample)
    dataset = AdaptationDataset.from_sample(sample, reader, sources, threads)
    labeled_terms = locate_labels(labels, dataset)
    if labels:
        used_label_count = sum(len(term.positives) + len(term.negatives) for term in labeled_terms)
        get_console().print(
            f"Using {used_label_count} of {len(labels)} marks and annotations (only terms "
            "labeled at least twice in the sample are used)"
        )
    training_terms = [
        TermSpans(positives, term.negatives[~is_held_out[term.negatives[:, 0]]])
        for term in labeled_terms
        if len(positives := term.positives[~is_held_out[term.positives[:, 0]]]) > 1
    ]
    network = SearchNetwork(RecurrentConfig.from_metadata(weights.metadata))
    network.load_state_dict(
        {name: torch.from_numpy(weights[name]) for name in network.state_dict()}
    )
    old = discover_pairs(dataset, CandidateModel(network, weights, threads))
    speech_logits = old.model.project_quantized(dataset.augmented_features[0])[1]
    for round_index in range(ROUND_COUNT):
        model, frames, pairs = (
            discover_pairs(dataset, CandidateModel(network, weights, threads))
            if round_index
            else old
        )
        pairs = pairs[~is_held_out[pairs[..., 0]].any(axis=1)]
        if (
            pair_count := len(pairs) + sum(len(term.positives) for term in training_terms)
        ) < MIN_PAIRS:
            raise _make_insufficient_data_error(reader, sample)
        get_console().print(f"Round {round_index + 1} of {ROUND_COUNT}: {len(pairs)} pairs")
        steps = int(np.clip(EPOCHS_PER_ROUND * pair_count // QUERIES_PER_BATCH, *ROUND_STEP_RANGE))
        _train_round(
            network,
            PairSampler(dataset, pairs, training_terms, model, frames, speech_logits),
            steps,
            round_index,
        )
    state = network.state_dict()
    network.load_state_dict(
        {
            name: torch.lerp(torch.from_numpy(weights[name]), state[name], INTERPOLATION_WEIGHT)
            for name in state
        }
    )
    new = discover_pairs(dataset, CandidateModel(network, weights, threads))
    result, bias_shift = compare_models(old, new, dataset, is_held_out, labeled_terms)
    if result.is_better:
        recording_ids = set(sample.segments["recording"].tolist())
        _save_adapted_weights(
            output_path, network, weights, bias_shift, build_provenance(reader, recording_ids)
        )
    return result


def _train_round(network: SearchNetwork, sampler: PairSampler, steps: int, seed: int) -> None:
    def compute_losses(_step: int, rng: Generator) -> dict[str, torch.Tensor]:
        return compute_search_losses(network, sampler.sample_batch(rng), LOGIT_SCALE)

    train_network(
        network, compute_losses, dict, Schedule(steps, LEARNING_RATE, 0, seed), checkpoint=None
    )


def _save_adapted_weights(
    path: Path,
    network: SearchNetwork,
    original: Weights,
    bias_shift: float,
    provenance: dict[str, object],
) -> None:
    """Keep the original background frames: a model file must not contain the user's speech."""
    *slopes, bias = original.metadata["calibration"]
    arrays = original.arrays | export_weights(network)
    metadata = original.metadata | provenance | {"calibration": [*slopes, bias + bias_shift]}
    del metadata["kind"]
    save_weights(path, SEARCH_ENCODER, "search", arrays, **metadata)


def _make_insufficient_data_error(reader: IndexReader, sample: FrameSample) -> IndexAccessError:
    duration_s = to_seconds(len(sample.frames), EMBEDDING_HOP)
    return IndexAccessError(
        f"{reader.directory}: too little recurs in its {duration_s:.0f} s of speech for both "
        "training and validation; index more recordings first"
    )
