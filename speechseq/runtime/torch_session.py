"""The torch implementation of `Session`, which runs in half precision on a GPU."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from speechseq.runtime.base import NamedArrays, Signature


class TorchSession:
    """Runs `module` on the torch device `device`."""

    def __init__(self, module: nn.Module, signature: Signature, device: str) -> None:
        self.signature = signature
        self._module = move_module(module, device)
        self._device = device

    def run(self, **inputs: NDArray[Any]) -> NamedArrays:
        """Return the outputs by name."""
        tensors = [to_tensor(array, self._device) for array in self.signature.bind_inputs(inputs)]
        outputs = zip(self.signature.outputs, call_module(self._module, *tensors), strict=True)
        return {spec.name: to_numpy(tensor) for spec, tensor in outputs}


def get_float_dtype(device: str) -> torch.dtype:
    """Return the type of floating-point weights and activations on `device`."""
    return torch.float32 if device == "cpu" else torch.float16


def move_module(module: nn.Module, device: str) -> nn.Module:
    """Move `module` to `device`, in that device's precision and without gradients."""
    return module.to(device, get_float_dtype(device)).requires_grad_(False)


def call_module(module: nn.Module, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Return the outputs of `module` as a tuple, even if there is only one."""
    outputs = module(*inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def to_tensor(array: NDArray[Any], device: str) -> Tensor:
    """Copy `array` to `device`. Floats take the device's precision; integers stay exact."""
    tensor = torch.tensor(array, device=device)
    return tensor.to(get_float_dtype(device)) if tensor.is_floating_point() else tensor


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """Copy `tensor` to the host. Floats become float32."""
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()
