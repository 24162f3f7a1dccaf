"""The OpenVINO implementation of `Session`: converted from torch once, then loaded without it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import LifoQueue
from typing import Any

from numpy.typing import NDArray

from speechseq.runtime.base import ModuleFactory, NamedArrays, Signature
from speechseq.runtime.cache import ensure_cached
from speechseq.runtime.conversion_worker import run_in_torch_subprocess
from speechseq.runtime.openvino.backend import openvino
from speechseq.runtime.openvino.core import (
    compile_model,
    has_bf16,
    has_slow_int8_matmul,
    read_model,
)
lazy from speechseq.runtime.openvino.export import convert_module

CONVERSION_VERSION = 4  # increment it when a network's definition or its conversion changes
MODEL_FILE = "model.xml"
# OpenVINO caches kernels for thousands of input shapes by default, so memory would grow for hours.
KERNEL_CACHE_CAPACITY = 16

type Quantizer = Callable[[openvino.Model], None]  # must be picklable, like `ModuleFactory`


class OpenVinoSession:
    """Serves up to `thread_count` concurrent calls, each on one core.

    Args:
        model: A network, or the path of a converted one, beside which its compiled form is cached.
        signature: The network's inputs and outputs.
        thread_count: The number of concurrent calls.
        allow_bf16: Compute in bfloat16 if the CPU supports it.
    """

    def __init__(
        self,
        model: openvino.Model | Path,
        signature: Signature,
        thread_count: int,
        *,
        allow_bf16: bool = False,
    ) -> None:
        self.signature = signature
        cache_directory = model.with_name("compiled") if isinstance(model, Path) else None
        # On Windows, OpenVINO misreads a non-ASCII CACHE_DIR. That cache only saves time.
        can_cache = cache_directory and (os.name != "nt" or str(cache_directory).isascii())
        properties = {
            "NUM_STREAMS": thread_count,
            "INFERENCE_NUM_THREADS": thread_count,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "bf16" if allow_bf16 and has_bf16() else "f32",
            "CPU_RUNTIME_CACHE_CAPACITY": KERNEL_CACHE_CAPACITY,
            "CACHE_DIR": str(cache_directory) if can_cache else "",
        }
        self._model = compile_model(model, properties)
        self._requests: LifoQueue[Any] = LifoQueue()
        for _ in range(thread_count):
            self._requests.put(None)  # created on first use, as a short job needs only one

    def run(self, **inputs: NDArray[Any]) -> NamedArrays:
        """Return the outputs by name."""
        arrays = self.signature.bind_inputs(inputs)
        request = self._requests.get() or self._model.create_infer_request()
        try:
            # `request.infer` is equivalent, but its checks take longer than a small network.
            for index, array in enumerate(arrays):
                request.set_input_tensor(index, openvino.Tensor(array, shared_memory=True))
            request.start_async()
            request.wait()
            outputs = zip(self.signature.outputs, request.output_tensors, strict=True)
            return {spec.name: tensor.data.copy() for spec, tensor in outputs}
        finally:
            self._requests.put(request)


def load_onnx_session(path: Path, signature: Signature, thread_count: int) -> OpenVinoSession:
    """Load an ONNX file, with the input shapes of `signature`."""
    model = read_model(path)
    model.reshape(
        {
            index: [max(-1, size) for size in spec.shape]
            for index, spec in enumerate(signature.inputs)
        }
    )
    return OpenVinoSession(model, signature, thread_count)


def ensure_converted(cache_key: str, convert: Callable[[], openvino.Model]) -> Path:
    """Return the path of a converted network. If it is not cached, a subprocess runs `convert`."""
    job = partial(_save_converted_model, convert)
    name = f"{cache_key}-{_get_conversion_id()}"
    return ensure_cached(name, partial(run_in_torch_subprocess, job)) / MODEL_FILE


def convert_and_quantize(
    build_module: ModuleFactory, signature: Signature, quantize: Quantizer | None
) -> openvino.Model:
    """`Device.create_session` describes the parameters."""
    model = convert_module(build_module(), signature)
    if quantize:
        quantize(model)
    return model


def _get_conversion_id() -> str:
    """Identify everything but the network itself that determines the converted graph."""
    variant = "-convolved" if has_slow_int8_matmul() else ""
    return f"v{CONVERSION_VERSION}{variant}-openvino{openvino.__version__.split('-')[0]}"


def _save_converted_model(convert: Callable[[], openvino.Model], output_directory: Path) -> None:
    openvino.save_model(convert(), output_directory / MODEL_FILE, compress_to_fp16=False)
