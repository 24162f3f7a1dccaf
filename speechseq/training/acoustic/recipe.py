"""Recipe for `acoustic.safetensors`: encode features, train the BiLSTM, tune the decoders."""

from collections.abc import Sequence
from pathlib import Path

import jiwer
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from speechseq.asr.ctc.beam_search import greedy_search
from speechseq.models.acoustic import AcousticNetwork
from speechseq.models.checkpoint import save_weights
from speechseq.text.units import LETTERS
from speechseq.training.acoustic.batches import CropSampler
from speechseq.training.acoustic.dataset import build_training_examples, build_validation_examples
from speechseq.training.acoustic.decoder_tuning import tune_decoders
from speechseq.training.acoustic.encoders import FrozenEncoder
from speechseq.training.acoustic.inference import compute_posteriors
from speechseq.training.checkpoint import export_weights
from speechseq.training.data.corpus import Clip
from speechseq.training.data.feature_cache import FeatureCache
from speechseq.training.trainer import Schedule, train_network
from speechseq.training.work_directory import create_training_directory

CTC_WEIGHT = 0.7  # of the per-letter CTC loss, relative to the per-frame state loss
PROGRESS_CLIP_COUNT = 64
CLIPS_PER_FILE = 64


def train_acoustic(
    clips: Sequence[Clip],
    encoder: FrozenEncoder,
    work_directory: Path,
    output_path: Path,
    steps: int,
    copies: int,
    threads: int,
) -> None:
    """Train on `copies` augmented copies of `clips`, and write the model to `output_path`."""
    torch.manual_seed(0)
    directory = create_training_directory(work_directory)
    spec = encoder.spec
    cache = FeatureCache(directory / spec.name, threads, items_per_file=CLIPS_PER_FILE)
    training_clips = [clip for clip in clips if not clip.is_held_out]
    sampler = CropSampler(
        [
            example
            for copy_index in range(copies)
            for example in build_training_examples(training_clips, encoder, cache, copy_index)
        ],
        spec.upsampling,
    )
    validation_examples = build_validation_examples(clips, encoder, cache)
    references = [" ".join(word.text for word in example.words) for example in validation_examples]
    network = AcousticNetwork(spec)
    network.standardise.statistics.copy_(torch.from_numpy(cache.statistics))

    def compute_losses(step: int, rng: Generator) -> dict[str, Tensor]:
        batch = sampler.sample_batch(step, rng)
        letters, states = network.forward_standardized(batch.features)
        return {
            "letters": CTC_WEIGHT * batch.compute_ctc_loss(letters),
            "states": functional.nll_loss(states.flatten(0, 1), batch.state_targets.flatten()),
        }

    def compute_metrics() -> dict[str, float]:
        label_sequences = (
            greedy_search(compute_posteriors(network, example).letters)
            for example in validation_examples[:PROGRESS_CLIP_COUNT]
        )
        hypotheses = ["".join(LETTERS[letter] for letter in letters) for letters in label_sequences]
        return {"held-out greedy WER": jiwer.wer(references[:PROGRESS_CLIP_COUNT], hypotheses)}

    schedule = Schedule(steps, learning_rate=4e-3, weight_decay=0.1)
    train_network(
        network,
        compute_losses,
        compute_metrics,
        schedule,
        directory / f"{spec.name}-{steps}-{copies}.checkpoint",
    )
    log_priors = sampler.compute_log_priors()
    metadata = tune_decoders(
        [compute_posteriors(network, example) for example in validation_examples],
        references,
        log_priors,
        threads,
    )
    arrays = export_weights(network, "acoustic.")
    arrays["log_priors"] = log_priors
    save_weights(output_path, spec, "acoustic", arrays, steps=steps, copies=copies, **metadata)
