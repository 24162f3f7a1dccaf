"""The tagger's training recipe: schedule, losses and validation metrics."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import Tensor
from torch.nn import functional

from speechseq import __version__
from speechseq.core.arrays import IntArray
from speechseq.filesystem.paths import path_exists
from speechseq.hashing import compute_digest
from speechseq.models.config import TaggerConfig
from speechseq.models.layers import make_length_mask
from speechseq.models.tagger import TaggerNetwork
from speechseq.pipeline.output.policy import OVERWRITE_POLICY, OutputPolicy
from speechseq.progress import get_console
from speechseq.runtime.cache import get_cache_directory
from speechseq.tagging.checkpoint import FORMAT_VERSION, TaggerMetadata, save_model
from speechseq.tagging.crf import constrain_transitions, decode_viterbi, tags_to_spans
from speechseq.tagging.features import FeatureExtractor
from speechseq.training.checkpoint import export_weights
from speechseq.training.tagger.batches import IGNORE_INDEX, EncodedDataset
from speechseq.training.tagger.dataset import TaggerDataset
from speechseq.training.tagger.losses import compute_sequence_loss
from speechseq.training.trainer import Schedule, configure_torch, train_network

EPOCHS, MIN_STEPS = 4, 150
LEARNING_RATE, WEIGHT_DECAY = 2.5e-3, 0.1  # chosen on held-out Snips sentences
LABEL_WEIGHT, LABEL_SMOOTHING = 3, 0.02
VALIDATION_COUNT, MAX_STALE_VALIDATIONS = 8, 3
SENTENCE_ERROR_STD = 0.3  # the standard deviation of one sentence's error


@dataclass(frozen=True)
class TaggerTrainingOptions:
    loss: str = "crf"
    steps: int | None = None  # by default, enough for a few epochs
    max_gradient_norm: float = 2.0
    seed: int = 0


class PreparedData(NamedTuple):
    metadata: TaggerMetadata
    feature_count: int
    training: EncodedDataset
    validation: EncodedDataset
    digest: str  # of the dataset and the text encoder


def prepare_data(dataset: TaggerDataset, config: TaggerConfig, threads: int) -> PreparedData:
    """Compute the frozen features of the training and validation sets."""
    slots = list(dataset.value_counts)
    value_counts = [dict(dataset.value_counts[slot]) for slot in slots]
    listed_values = [dataset.listed_values.get(slot, []) for slot in slots]
    metadata = TaggerMetadata(config, dataset.labels, slots, value_counts, listed_values)
    extractor = FeatureExtractor(metadata, threads)
    return PreparedData(
        metadata,
        extractor.feature_count,
        EncodedDataset(dataset.training, metadata, extractor, threads, is_training=True),
        EncodedDataset(dataset.validation, metadata, extractor, threads, is_training=False),
        compute_digest(ascii((dataset, extractor.fingerprint))),
    )


def train_tagger(
    prepared: PreparedData,
    options: TaggerTrainingOptions,
    output: Path,
    threads: int,
    policy: OutputPolicy = OVERWRITE_POLICY,
) -> None:
    """Train a tagger and save it to `output`.

    An interrupted run resumes from a checkpoint whose name is a digest of the data and options.
    """
    metadata, feature_count, training, validation, digest = prepared
    plan_epoch = lru_cache(1)(lambda epoch: training.plan_epoch(default_rng([options.seed, epoch])))
    batch_count = len(plan_epoch(0))
    step_count = options.steps or max(MIN_STEPS, EPOCHS * batch_count)
    # Narrower layers tolerate a higher learning rate.
    learning_rate = LEARNING_RATE * TaggerConfig.hidden_size / metadata.config.hidden_size
    schedule = Schedule(
        step_count,
        learning_rate,
        WEIGHT_DECAY,
        options.seed,
        options.max_gradient_norm,
        validation_interval=-(-step_count // VALIDATION_COUNT),
        monitored_metric="errors" if validation.words else None,
        max_stale_validations=MAX_STALE_VALIDATIONS,
        tolerance=SENTENCE_ERROR_STD / max(1, len(validation.words)) ** 0.5,
    )
    torch.manual_seed(options.seed)
    network = TaggerNetwork(
        metadata.config, feature_count, metadata.tag_count, len(metadata.labels)
    )

    def compute_step_losses(step: int, _: Generator) -> dict[str, Tensor]:
        return _compute_losses(
            network, training, plan_epoch(step // batch_count)[step % batch_count], options.loss
        )

    fingerprint = __version__, FORMAT_VERSION, digest, metadata.config, options, schedule
    checkpoint_path = (
        get_cache_directory()
        / "checkpoints"
        / f"tagger-{compute_digest(ascii(fingerprint))}.checkpoint"
    )
    if path_exists(checkpoint_path):
        get_console().print("Resuming the interrupted training from its checkpoint.")
    with configure_torch(threads), _allow_bf16_matmul():
        train_network(
            network,
            compute_step_losses,
            lambda: _compute_metrics(network, validation),
            schedule,
            checkpoint_path,
        )
    with policy.stage_output(output) as temporary_path:
        save_model(temporary_path, metadata, export_weights(network))
    checkpoint_path.unlink(missing_ok=True)


def _compute_losses(
    network: TaggerNetwork, dataset: EncodedDataset, indices: IntArray, loss_name: str
) -> dict[str, Tensor]:
    features, lengths, tags, labels = dataset.collate_batch(indices, network)
    emissions, label_logits, attention = network.reader(features, lengths)
    pooled_logits = (attention[..., None] * label_logits).sum(1)
    label_loss = functional.cross_entropy(
        pooled_logits, labels, reduction="sum", label_smoothing=LABEL_SMOOTHING
    )
    slot_loss = emissions.new_zeros(())
    for length in sorted(set(lengths.tolist())):
        rows = np.flatnonzero(lengths.numpy() == length)
        paths = np.stack([tags[row] for row in rows])
        slot_loss = slot_loss + compute_sequence_loss(
            emissions[rows, :length], network.transitions, paths, loss_name
        )
    if emissions.shape[2] == 1:
        # Without slots, the slot loss is zero, but it gives every weight a gradient.
        return {"label loss": (label_loss + slot_loss) / len(indices)}
    # An auxiliary loss predicts the label from each word. A classifier without slots omits it,
    # because it would blur the key terms.
    word_labels = labels[:, None].where(
        make_length_mask(lengths, label_logits.shape[1]), IGNORE_INDEX
    )
    word_loss = functional.cross_entropy(
        label_logits.mT, word_labels, reduction="sum", label_smoothing=LABEL_SMOOTHING
    )
    label_loss = label_loss / len(indices) + word_loss / lengths.sum()
    return {"slot loss": slot_loss / len(indices), "label loss": LABEL_WEIGHT * label_loss}


def _compute_metrics(network: TaggerNetwork, dataset: EncodedDataset) -> dict[str, float]:
    """Return slot F1, label accuracy, and "errors": the sum of their complements."""
    if not dataset.words:
        return {}
    counts: Counter[str] = Counter()
    transitions = constrain_transitions(network.transitions.detach().numpy())
    for indices in dataset.plan_epoch(default_rng(0)):
        features, lengths, _, labels = dataset.collate_batch(indices, network)
        emissions, label_logits, attention = network.reader(features, lengths)
        counts["labels"] += int((labels != IGNORE_INDEX).sum())
        predicted_labels = (attention[..., None] * label_logits).sum(1).argmax(1)
        counts["correct"] += int((predicted_labels == labels).sum())
        for row, index in enumerate(indices):
            (path,) = decode_viterbi(emissions[None, row, : lengths[row]].numpy(), transitions)
            predicted, expected = set(tags_to_spans(path.tolist())), set(dataset.spans[index])
            counts.update(
                slots=len(predicted) + len(expected), shared=2 * len(predicted & expected)
            )
    ratios = {"slot F1": ("shared", "slots"), "label accuracy": ("correct", "labels")}
    metrics = {name: counts[a] / counts[b] for name, (a, b) in ratios.items() if counts[b]}
    return metrics | {"errors": sum(1 - metric for metric in metrics.values())}


@contextmanager
def _allow_bf16_matmul() -> Iterator[None]:
    """Use bf16 matrix products on CPUs that support them; torch uses float32 on others."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = previous_precision
