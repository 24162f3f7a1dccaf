"""Selects the inference backend: OpenVINO on the CPU, or torch on a GPU."""

import shutil
from dataclasses import dataclass
from functools import partial

lazy import torch

from speechseq.errors import ModelError
from speechseq.options import DeviceName
from speechseq.runtime.base import ModuleFactory, Session, Signature
from speechseq.runtime.openvino.session import (
    OpenVinoSession,
    Quantizer,
    convert_and_quantize,
    ensure_converted,
)
lazy from speechseq.runtime.torch_session import TorchSession


@dataclass(frozen=True)
class Device:
    """Where networks run: in torch on `torch_device` if that is set, or else in OpenVINO."""

    thread_count: int
    torch_device: str | None = None

    @classmethod
    def from_name(cls, name: DeviceName, thread_count: int) -> Device:
        """Resolve the value of `--device`. Raises `ModelError` for "cuda" without a GPU."""
        # Importing torch takes seconds, so "auto" first checks for NVIDIA's driver.
        if name == "cpu" or (name == "auto" and not shutil.which("nvidia-smi")):
            return cls(thread_count)
        if torch.cuda.is_available():
            return cls(thread_count, "cuda")
        if name == "cuda":
            raise ModelError(f"torch {torch.__version__} finds no CUDA GPU; use --device cpu")
        return cls(thread_count)

    def create_session(
        self,
        cache_key: str,
        build_module: ModuleFactory,
        signature: Signature,
        *,
        quantize: Quantizer | None = None,
        allow_bf16: bool = False,
    ) -> Session:
        """Load a network on this device.

        Args:
            cache_key: Names the converted network in the cache. It must identify the weights.
            build_module: Returns the torch module, in evaluation mode and with its weights.
            signature: The module's inputs and outputs.
            quantize: Rewrites the converted graph in place. OpenVINO only.
            allow_bf16: Compute in bfloat16 if the CPU supports it. OpenVINO only.
        """
        if self.torch_device:
            return TorchSession(build_module(), signature, self.torch_device)
        convert = partial(convert_and_quantize, build_module, signature, quantize)
        path = ensure_converted(cache_key, convert)
        return OpenVinoSession(path, signature, self.thread_count, allow_bf16=allow_bf16)
