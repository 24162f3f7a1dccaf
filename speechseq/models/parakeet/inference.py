"""Parakeet's encoder and decoder step, as inference sessions."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from torch import nn

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import count_hops
from speechseq.models.parakeet.checkpoint import ParakeetConfig
from speechseq.models.parakeet.features import (
    MEL_BIN_COUNT,
    SUBSAMPLING_FACTOR,
    standardize_features,
)
from speechseq.models.pretrained import FASTCONFORMER, fetch_for_conversion
from speechseq.runtime.base import InputSpec, OutputSpec, Session, Signature
from speechseq.runtime.device import Device
from speechseq.runtime.hub import Checkpoint
from speechseq.runtime.openvino.chaining import NetworkPart, create_chained_session
from speechseq.runtime.openvino.quantization import STEPS_PER_TILE, quantize_dynamic
lazy from speechseq.models.parakeet import network

LAYERS_PER_PART = 3  # it must divide each of the output layers
GPU_BATCH_SIZE = 16
# The decoder step has a fixed shape, so that a chunk's result does not depend on its batch.
DECODER_BATCH_SIZE = 8
SILENCE_PERCENTILE = 5  # of each mel bin; that value extends a chunk to whole tiles
POOLED_BIN_COUNT = 32  # of the spectrogram from which the acoustic model refines its times

# From standardized chunks to the outputs of some layers and of the projector, concatenated.
type Network = Callable[[Sequence[FloatArray]], Iterable[FloatArray]]


class ParakeetOutput(NamedTuple):
    features: FloatArray  # (frames, features), for the acoustic model
    projected: FloatArray  # (frames, decoder size), for the joint network; up to 3 frames more


class ParakeetEncoder:
    """The FastConformer: one chunk at a time in int8 on the CPU, or batches on a GPU."""

    def __init__(self, checkpoint: Checkpoint, config: ParakeetConfig, device: Device) -> None:
        self.batch_size = GPU_BATCH_SIZE if device.torch_device else 1
        self._decoder_size = config.decoder_size
        load_network = _load_batched if device.torch_device else _load_in_groups
        self._run_network = load_network(checkpoint, config, device)

    def __call__(self, log_mel: FloatArray) -> ParakeetOutput:
        return self.encode_batch([log_mel])[0]

    def encode_batch(self, log_mels: Sequence[FloatArray]) -> list[ParakeetOutput]:
        """Encode arrays of shape (mel frames, mel bins). No result depends on the others."""
        inputs = [_prepare_input(log_mel) for log_mel in log_mels]
        results = []
        for log_mel, padded, rows in zip(log_mels, inputs, self._run_network(inputs), strict=True):
            spectrogram = padded.reshape(len(rows), SUBSAMPLING_FACTOR * POOLED_BIN_COUNT, -1)
            features = np.hstack([rows, spectrogram.mean(axis=2)])
            row_count = count_hops(len(log_mel), SUBSAMPLING_FACTOR)
            projected = rows[:, -self._decoder_size :].copy()
            results.append(ParakeetOutput(features[:row_count], projected))
        return results


def _prepare_input(log_mel: FloatArray) -> FloatArray:
    """Standardize `log_mel`, and pad it to whole tiles of the quantized layers."""
    features = standardize_features(log_mel)
    padding = -len(features) % (SUBSAMPLING_FACTOR * STEPS_PER_TILE)
    silence = np.percentile(features, SILENCE_PERCENTILE, axis=0)
    return np.vstack([features, np.tile(silence, (padding, 1))], dtype=np.float32)


def _list_output_layers(config: ParakeetConfig) -> list[int]:
    return [depth for depth in FASTCONFORMER.output_layers if depth < config.layer_count]


def _load_in_groups(checkpoint: Checkpoint, config: ParakeetConfig, device: Device) -> Network:
    """Each part's output is named by the number of layers that precede it."""
    build = partial(_build_subsampling, checkpoint, config)
    parts = [NetworkPart(build, InputSpec("features", (1, -96, MEL_BIN_COUNT)), OutputSpec("0"))]
    states, quantize = (
        InputSpec("states", (1, -96, config.width)),
        partial(quantize_dynamic, tiled=True),
    )
    for start in range(0, config.layer_count, LAYERS_PER_PART):
        end = min(start + LAYERS_PER_PART, config.layer_count)
        build = partial(_build_layers, checkpoint, config, range(start, end))
        parts.append(NetworkPart(build, states, OutputSpec(str(end)), quantize))
    cache_key = f"parakeet-{checkpoint.cache_key}-encoder"
    session = create_chained_session(cache_key, parts, device.thread_count)
    depths = [*_list_output_layers(config), config.layer_count]

    def run_session(features: FloatArray) -> FloatArray:
        outputs = session.run(features=features[None])
        return np.hstack([outputs[str(depth)][0] for depth in depths])

    return partial(map, run_session)


def _load_batched(checkpoint: Checkpoint, config: ParakeetConfig, device: Device) -> Network:
    inputs = [InputSpec("features", (-1, -96, MEL_BIN_COUNT)), InputSpec("counts", (-1,), "int64")]
    session = device.create_session(
        f"parakeet-{checkpoint.cache_key}-encoder",
        partial(_build_batch_encoder, checkpoint, config),
        Signature(inputs, [OutputSpec("outputs")]),
    )

    def run_batch(items: Sequence[FloatArray]) -> list[FloatArray]:
        lengths = np.array([len(item) for item in items])
        padded = [np.pad(item, ((0, lengths.max() - len(item)), (0, 0))) for item in items]
        counts = lengths // SUBSAMPLING_FACTOR
        outputs = session.run(features=np.stack(padded), counts=counts)["outputs"]
        return [rows[:count] for rows, count in zip(outputs, counts, strict=True)]

    return run_batch


def create_decoder_session(
    checkpoint: Checkpoint, config: ParakeetConfig, device: Device
) -> Session:
    """Return a session of `network.DecoderStep`, for `DECODER_BATCH_SIZE` rows."""
    state_shape = config.decoder_layer_count, DECODER_BATCH_SIZE, config.decoder_size
    inputs = [
        InputSpec("tokens", (DECODER_BATCH_SIZE,), "int64"),
        InputSpec("hidden", state_shape),
        InputSpec("cell", state_shape),
        InputSpec("encoded", state_shape[1:]),
    ]
    return device.create_session(
        f"parakeet-{checkpoint.cache_key}-decoder-{DECODER_BATCH_SIZE}rows",
        partial(_build_decoder_step, checkpoint, config),
        Signature(inputs, [OutputSpec("logits"), OutputSpec("hidden"), OutputSpec("cell")]),
    )


def _build_batch_encoder(checkpoint: Checkpoint, config: ParakeetConfig) -> nn.Module:
    path = checkpoint.fetch_file()
    return network.BatchEncoder(config, path, _list_output_layers(config)).eval()


def _build_subsampling(checkpoint: Checkpoint, config: ParakeetConfig) -> nn.Module:
    return network.load_subsampling(config, fetch_for_conversion(checkpoint))


def _build_layers(checkpoint: Checkpoint, config: ParakeetConfig, indices: range) -> nn.Module:
    """The last group also projects its output to the joint network's size."""
    path = checkpoint.fetch_file()
    layers = nn.Sequential(*(network.load_layer(config, path, index) for index in indices))
    if indices.stop == config.layer_count:
        layers.append(network.load_projector(config, path))
    return layers.eval()


def _build_decoder_step(checkpoint: Checkpoint, config: ParakeetConfig) -> nn.Module:
    return network.load_decoder_step(config, checkpoint.fetch_file())
