"""The interface of an inference session: a network with named, typed inputs and outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from numpy.typing import NDArray
lazy from torch import nn

type ElementType = Literal["float32", "int64"]
type NamedArrays = dict[str, NDArray[Any]]
# It is sent to the conversion subprocess, so it must be a module-level function or a `partial` of
# one. A `partial` of a lazily imported class would import torch in the parent.
type ModuleFactory = Callable[[], nn.Module]


@dataclass(frozen=True)
class InputSpec:
    """One input of a network.

    A negative size in `shape` marks a dynamic axis. The network is exported with an example whose
    size is the absolute value, or a default size for -1.
    """

    name: str
    shape: tuple[int, ...]
    dtype: ElementType = "float32"


@dataclass(frozen=True)
class OutputSpec:
    """One output of a network."""

    name: str
    dtype: ElementType = "float32"


@dataclass(frozen=True)
class Signature:
    """A network's inputs and outputs, in the order of its `forward` method."""

    inputs: Sequence[InputSpec]
    outputs: Sequence[OutputSpec]

    def bind_inputs(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """Return `inputs` in order, as writable C-contiguous arrays of the declared types.

        Raises `TypeError` if the names differ from those declared, or if a floating-point array
        is given for an integer input.
        """
        arrays = []
        for spec in self.inputs:
            array = inputs.get(spec.name)
            if array is None or len(inputs) != len(self.inputs):
                expected_names = [spec.name for spec in self.inputs]
                raise TypeError(f"inputs must be {expected_names}, got {list(inputs)}")
            try:
                is_read_only = not array.flags.writeable
                arrays.append(array.astype(spec.dtype, "C", "same_kind", copy=is_read_only))
            except TypeError:
                raise TypeError(f"{spec.name} must be {spec.dtype}, got {array.dtype}") from None
        return arrays


class Session(Protocol):
    """A network that is loaded on a device. `Device.create_session` creates one."""

    signature: Signature

    def run(self, **inputs: NDArray[Any]) -> NamedArrays:
        """Return the outputs by name, in the signature's order. It is thread-safe."""
        ...
