"""Calibrate the per-channel input ranges of an encoder's int8 layers."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from speechseq.core.arrays import FloatArray
from speechseq.models.checkpoint import save_weights
from speechseq.models.pretrained import (
    RECOGNITION_ENCODER,
    EncoderSpec,
    get_checkpoint,
)
from speechseq.models.whisper.encoder import MAX_MEL_FRAMES, pad_to_tiles
from speechseq.models.whisper.encoder_network import (
    LowerEncoder,
    UpperEncoder,
    WhisperEncoder,
    load_encoder,
)
from speechseq.models.whisper.features import compute_log_mel
from speechseq.models.whisper.padding import pad_with_weighted_silence
from speechseq.progress import iter_with_progress
from speechseq.runtime.openvino.quantization import align_zero_point, quantize_weight
from speechseq.training.data.corpus import Clip
from speechseq.training.data.mixtures import Mixture

MIXTURE_COUNT = 32
ROWS_PER_MIXTURE = 32
# A narrow channel's range is widened to one of these quantiles of its layer's widths. That coarsens
# its quantization, but keeps its folded weights from rounding to zero next to the wide channels'.
WIDTH_QUANTILES = (0.1, 0.3, 0.6, 0.9, 0.98)
FLOAT_LAYER = "conv1"  # too small to benefit from quantization


def calibrate_ranges(spec: EncoderSpec, clips: Sequence[Clip], output_path: Path) -> None:
    """Write, for each quantized layer, the input ranges with the least output error on `clips`."""
    rng = np.random.default_rng(0)
    networks, run_encoder = _load_networks(spec)
    statistics: dict[str, list[FloatArray]] = {}
    input_rows: dict[str, list[FloatArray]] = {}

    def record_inputs(name: str, layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs = (arguments[0][0] if isinstance(layer, nn.Linear) else arguments[0][0].T).numpy()
        statistics.setdefault(name, []).append(
            np.stack([inputs.min(0), inputs.max(0), inputs.mean(0)])
        )
        input_rows.setdefault(name, []).append(
            inputs[rng.integers(len(inputs), size=ROWS_PER_MIXTURE)]
        )

    weights = {}
    for name, layer in (named for network in networks for named in network.named_modules()):
        # The query, key and value projections share an input, and therefore one set of ranges.
        if isinstance(layer, nn.Linear | nn.Conv1d) and name != FLOAT_LAYER:
            weights[name] = np.atleast_3d(layer.weight.numpy())[:, :, :1].copy()
            layer.register_forward_pre_hook(partial(record_inputs, name))
    for index in iter_with_progress(
        range(MIXTURE_COUNT), f"Calibrating {spec.repository}", MIXTURE_COUNT
    ):
        mixture = Mixture.from_clip(clips[int(rng.integers(len(clips)))]).crop_frames(
            0, MAX_MEL_FRAMES
        )
        mixture = mixture.crop_frames(30, 110) if index % 4 == 3 else mixture
        mixture = mixture.degrade_audio(rng, clips) if index % 3 else mixture
        run_encoder(mixture.samples)
    ranges: dict[str, FloatArray] = {}
    for name, weight in weights.items():
        if name.endswith(("q_proj", "v_proj")):
            continue
        layer_statistics, layer_inputs = (
            np.stack(statistics[name]),
            np.concatenate(input_rows[name]),
        )
        errors = [
            _compute_quantization_error(
                weight, align_zero_point(_compute_ranges(layer_statistics, q)), layer_inputs
            )
            for q in WIDTH_QUANTILES
        ]
        best_ranges = _compute_ranges(layer_statistics, WIDTH_QUANTILES[int(np.argmin(errors))])
        ranges |= {
            name.replace("k_proj", projection): best_ranges
            for projection in ("q_proj", "k_proj", "v_proj")
        }
    save_weights(output_path, spec, "ranges", ranges)


def _load_networks(spec: EncoderSpec) -> tuple[list[nn.Module], Callable[[FloatArray], object]]:
    """Return the encoder's modules, and a function that runs them on a waveform."""
    path = get_checkpoint(spec).fetch_file()
    if spec != RECOGNITION_ENCODER:
        encoder = load_encoder(WhisperEncoder, spec, path)
        return [encoder], lambda x: encoder(
            torch.from_numpy(pad_to_tiles(compute_log_mel(x)))[None]
        )
    lower_indices, upper_indices = spec.layer_groups
    lower = load_encoder(LowerEncoder, spec, path, lower_indices)
    upper = load_encoder(UpperEncoder, spec, path, upper_indices)

    def run_encoder(samples: FloatArray) -> object:
        mel, positions, log_weights = map(
            torch.from_numpy, pad_with_weighted_silence(compute_log_mel(samples))
        )
        return upper(
            lower(mel, positions, log_weights), log_weights, torch.zeros(2, dtype=torch.int64)
        )

    return [lower, upper], run_encoder


def _compute_ranges(statistics: FloatArray, quantile: float) -> FloatArray:
    """Reduce (mixtures, 3, channels) minima, maxima and means to widened (3, channels) ranges."""
    low, high, mean = statistics[:, 0].min(0), statistics[:, 1].max(0), statistics[:, 2].mean(0)
    width = high - low
    widening = np.maximum(np.quantile(width, quantile) - width, 0)
    # GELU outputs have a fixed lower bound, so their range is widened upward only.
    lower_widening = widening / 2 if low.min() < -0.2 else 0
    return np.stack([low - lower_widening, high + widening - lower_widening, mean]).astype(
        np.float32
    )


def _compute_quantization_error(
    weight: FloatArray, ranges: FloatArray, inputs: FloatArray
) -> float:
    """Return the mean squared error of the layer's output on `inputs`, (rows, channels)."""
    quantized_weight, scale, bias = quantize_weight(weight, ranges)
    quantized_inputs = ((inputs - ranges[0]) / (ranges[1] - ranges[0]) * 255).round().clip(0, 255)
    return float(
        np.square(
            quantized_inputs @ (quantized_weight * scale)[..., 0].T
            + bias
            - inputs @ weight[..., 0].T
        ).mean()
    )
