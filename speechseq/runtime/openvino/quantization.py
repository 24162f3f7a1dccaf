"""Int8 quantization of OpenVINO graphs: 8-bit activations and 7-bit weights.

A transformer's activations have a few outlier channels, so one range for a whole tensor loses the
others. `quantize_static` gives each input channel a calibrated range and folds the ranges into the
weights, as in SmoothQuant (Xiao et al., 2023). The dynamic methods compute one range for each row
at run time. With either, no result depends on the other rows of a batch.

A layer's ranges have the shape (3, inputs): each channel's minimum, maximum and mean.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from openvino.passes import ConstantFolding, Manager

from speechseq.core.arrays import FloatArray
from speechseq.errors import ModelError
from speechseq.runtime.openvino.backend import openvino
from speechseq.runtime.openvino.core import has_slow_int8_matmul, ops

# Without VNNI, x86 adds pairs of products in 16 bits, which 7-bit weights cannot overflow.
MAX_QUANTIZED_WEIGHT = 63
STEPS_PER_TILE = 4  # the length of a tiled layer's input must be a multiple of this


def quantize_static(model: openvino.Model, ranges: Mapping[str, NDArray[Any]]) -> None:
    """Quantize, in place, the layers whose torch submodule names are the keys of `ranges`.

    Raises `ModelError` if `model` lacks any of them: it would otherwise run slowly in float32.
    """
    layers = [
        (node.get_friendly_name().split("/")[0], node)
        for node in _fold_constants(model)
        if node.get_type_name() in ("MatMul", "Convolution")
    ]
    if missing_names := sorted(ranges.keys() - {name for name, _ in layers}):
        raise ModelError(f"ranges names layers that the network lacks: {', '.join(missing_names)}")
    for name, node in layers:
        if name in ranges:
            (consumer,) = node.output(0).get_target_inputs()
            bias_addition = consumer.get_node()
            bias = bias_addition.input_value(1).get_node().data.ravel()
            layer_ranges = align_zero_point(ranges[name].astype(np.float32))
            bias_addition.output(0).replace(_build_static_layer(node, bias, layer_ranges).output(0))
    model.validate_nodes_and_infer_types()


def quantize_dynamic(model: openvino.Model, *, tiled: bool) -> None:
    """Quantize every linear layer in place, with an asymmetric range for each row.

    It needs no calibration. Set `tiled` for inputs of many rows, in multiples of `STEPS_PER_TILE`.
    """
    for node in _fold_constants(model):
        if node.get_type_name() == "MatMul" and _is_constant(node.input_value(1)):
            x, weight = node.input_value(0), _get_linear_weight(node)
            low = ops.minimum(ops.reduce_min(x, [2], True), np.float32(0))
            high = ops.maximum(ops.reduce_max(x, [2], True), np.float32(1e-6))
            scale = ops.multiply(ops.subtract(high, low), np.float32(1 / 255))
            zero_point = ops.round(ops.divide(ops.negative(low), scale), "half_to_even")
            quantized_x = _round_to_uint8(ops.add(ops.divide(x, scale), zero_point))
            quantized_weight, weight_scale = _round_weight(weight, epsilon=1e-20)
            if has_slow_int8_matmul():
                tiles = _rows_to_tiles(quantized_x, weight.shape[1], tiled=tiled)
                tiles = _build_convolution(tiles, quantized_weight, weight_scale)
                product = _tiles_to_rows(tiles, len(weight))
            else:
                product = _build_matmul(quantized_x, quantized_weight, weight_scale)
            offset = ops.multiply(zero_point, (quantized_weight * weight_scale).sum(axis=(1, 2)))
            node.output(0).replace(ops.multiply(ops.subtract(product, offset), scale).output(0))
    model.validate_nodes_and_infer_types()


def quantize_dynamic_symmetric(model: openvino.Model) -> None:
    """Quantize every MatMul in place, with a symmetric range for each row.

    This suits many rows of a narrow network, where a zero point and a convolution's transposes
    would cost more than the products. Each MatMul must come from a torch linear layer.
    """
    for node in model.get_ordered_ops():
        if node.get_type_name() == "MatMul":
            x, weight = node.input_value(0), node.input_value(1)
            while not _is_constant(weight):  # skip casts
                weight = weight.get_node().input_value(0)
            rounded = _round_weight(weight.get_node().data[:, :, None], epsilon=1e-20)
            peak = ops.maximum(ops.reduce_max(ops.abs(x), [2], True), np.float32(1e-6))
            bounds = np.float32(-128 / 127), np.float32(1)
            quantized_x = ops.fake_quantize(ops.divide(x, peak), *bounds, *bounds, 256)
            product = _build_matmul(quantized_x, *rounded)
            node.output(0).replace(ops.multiply(product, peak).output(0))
    model.validate_nodes_and_infer_types()


def align_zero_point(ranges: FloatArray) -> FloatArray:
    """Shift each range so that zero is exactly representable: most GELU outputs are near it."""
    low, high, mean = ranges
    scale = (high - low) / 255
    shift = np.round(low / scale) * scale - low
    return np.stack([low + shift, high + shift, mean])


def quantize_weight(
    weight: FloatArray, ranges: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Quantize `weight` (outputs, inputs, kernel) for inputs that `ranges` maps to 0...255.

    Returns the integer-valued weight, its scale (outputs, 1, 1), and the bias correction
    (outputs,) that makes the layer exact for the mean input.
    """
    low, high, mean = ranges
    input_scale = (high - low) / 255
    quantized_weight, scale = _round_weight(weight * input_scale[:, None])
    quantized_mean = (mean - low) / input_scale
    bias_correction = weight.sum(2) @ mean - (quantized_weight * scale).sum(2) @ quantized_mean
    return quantized_weight, scale, bias_correction


def _round_weight(weight: FloatArray, epsilon: float = 0) -> tuple[FloatArray, FloatArray]:
    """Return integer values and a scale for each output. `epsilon` allows all-zero rows."""
    scale: Any = np.abs(weight).max(axis=(1, 2), keepdims=True) / MAX_QUANTIZED_WEIGHT + epsilon
    return np.round(weight / scale), scale


def _build_static_layer(node: Any, bias: FloatArray, ranges: FloatArray) -> Any:
    """Return the quantized replacement of `node` and of its bias addition."""
    x = node.input_value(0)
    if node.get_type_name() == "Convolution":
        weight = node.input_value(1).get_node().data
        quantized_x = _quantize_input(x, ranges[:, :, None])
        geometry = *node.get_strides(), *node.get_pads_begin()
        return _build_static_convolution(quantized_x, weight, bias, ranges, *geometry)
    weight = _get_linear_weight(node)
    if not has_slow_int8_matmul():
        quantized_weight, scale, bias_correction = quantize_weight(weight, ranges)
        product = _build_matmul(_quantize_input(x, ranges), quantized_weight, scale)
        return ops.add(product, (bias + bias_correction).reshape(1, 1, -1))
    # Here a pointwise convolution takes half the time of a MatMul, transposes included.
    output_count, input_count, _ = weight.shape
    if x.get_node().get_type_name() == "Gelu":
        # Between the two layers of a feed-forward block, the activations stay in tiles.
        tiles = x.get_node().input_value(0).get_node().input_value(0).get_node().input_value(0)
        quantized_x = _quantize_input(ops.gelu(tiles, "ERF"), ranges[:, :, None])
    else:
        quantized_x = _rows_to_tiles(_quantize_input(x, ranges), input_count, tiled=True)
    tiles = _build_static_convolution(quantized_x, weight, bias, ranges)
    return _tiles_to_rows(tiles, output_count)


def _fold_constants(model: openvino.Model) -> list[Any]:
    """Fold constant subgraphs in place, and return the nodes in topological order."""
    manager = Manager()
    manager.register_pass(ConstantFolding())
    manager.run_passes(model)
    return list(model.get_ordered_ops())


def _is_constant(value: Any) -> bool:
    return bool(value.get_node().get_type_name() == "Constant")


def _get_linear_weight(node: Any) -> FloatArray:
    """Return a MatMul's weight as (outputs, inputs, 1)."""
    weight: FloatArray = node.input_value(1).get_node().data
    return (weight if node.get_attributes()["transpose_b"] else weight.T)[:, :, None]


def _rows_to_tiles(rows: Any, width: int, *, tiled: bool) -> Any:
    """(1, rows, width) to (tiles, width, steps). Small tiles keep the transposes in cache."""
    shape = [-1, STEPS_PER_TILE, width] if tiled else [1, -1, width]
    return ops.transpose(ops.reshape(rows, shape, False), [0, 2, 1])


def _tiles_to_rows(tiles: Any, width: int) -> Any:
    return ops.reshape(ops.transpose(tiles, [0, 2, 1]), [1, -1, width], False)


def _quantize_input(x: Any, ranges: FloatArray) -> Any:
    low, high, _ = ranges
    inverse_scale = 255 / (high - low)
    scaled = ops.multiply(x, inverse_scale[None])
    return _round_to_uint8(ops.add(scaled, -(low * inverse_scale)[None]))


def _round_to_uint8(x: Any) -> Any:
    bounds = np.float32(0), np.float32(255)
    return ops.fake_quantize(x, *bounds, *bounds, 256)


def _build_matmul(quantized_x: Any, quantized_weight: FloatArray, scale: FloatArray) -> Any:
    weight = _dequantize_weight(quantized_weight[..., 0], scale[..., 0])
    return ops.matmul(quantized_x, weight, False, True)


def _build_static_convolution(
    quantized_x: Any,
    weight: FloatArray,
    bias: FloatArray,
    ranges: FloatArray,
    stride: int = 1,
    padding: int = 0,
) -> Any:
    quantized_weight, scale, bias_correction = quantize_weight(weight, ranges)
    product = _build_convolution(quantized_x, quantized_weight, scale, stride, padding)
    return ops.add(product, (bias + bias_correction).reshape(1, -1, 1))


def _build_convolution(
    quantized_x: Any,
    quantized_weight: FloatArray,
    scale: FloatArray,
    stride: int = 1,
    padding: int = 0,
) -> Any:
    weight = _dequantize_weight(quantized_weight, scale)
    return ops.convolution(quantized_x, weight, [stride], [padding], [padding], [1])


def _dequantize_weight(quantized_weight: FloatArray, scale: FloatArray) -> Any:
    constant = ops.constant(quantized_weight.astype(np.int8))
    return ops.multiply(ops.convert(constant, np.float32), scale)
