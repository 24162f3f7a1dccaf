"""The process-wide OpenVINO core, and the capabilities of this machine's CPU."""

import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from speechseq.runtime.openvino.backend import openvino

ops = openvino.opset13
# Compilation temporarily sets the process's locale to "C". Concurrent ones would leave it set.
_compile_lock = threading.Lock()


def compile_model(model: openvino.Model | Path, properties: dict[str, Any]) -> Any:
    """Compile `model`, or the IR file at that path, for the CPU."""
    with _compile_lock:
        return _get_core().compile_model(model, "CPU", properties)


def read_model(path: Path) -> openvino.Model:
    """Read an ONNX or IR file."""
    return _get_core().read_model(path)


def has_bf16() -> bool:
    """Return whether the CPU has native bfloat16 arithmetic."""
    return bool(_get_core().get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16)


@cache
def has_slow_int8_matmul() -> bool:
    """Return whether int8 MatMul gets a kernel that is no faster than float32, as on AVX2."""
    rows, bounds = ops.parameter([16, 64], np.float32), (np.float32(0), np.float32(255))
    weights = ops.multiply(ops.convert(np.ones((64, 64), np.int8), np.float32), np.float32(2))
    product = ops.matmul(ops.fake_quantize(rows, *bounds, *bounds, 256), weights, False, True)
    model = compile_model(openvino.Model(product, [rows]), {"INFERENCE_NUM_THREADS": 1})
    nodes = model.get_runtime_model().get_ops()
    return any(node.rt_info["primitiveType"].astype(str).startswith("jit_gemm") for node in nodes)


@cache
def _get_core() -> Any:
    return openvino.Core()
