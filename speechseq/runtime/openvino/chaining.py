"""Converts a deep network part by part, and runs it as one graph.

Only one part is in memory in float32 at a time. In one graph, unlike in a session for each part,
the layers share their activation buffers and their kernels, which are compiled for each length.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from speechseq.runtime.base import InputSpec, ModuleFactory, OutputSpec, Session, Signature
from speechseq.runtime.openvino.backend import openvino
from speechseq.runtime.openvino.session import (
    OpenVinoSession,
    Quantizer,
    convert_and_quantize,
    ensure_converted,
)


class NetworkPart(NamedTuple):
    """A module with one input and one output. `Device.create_session` describes the fields."""

    build_module: ModuleFactory
    input: InputSpec
    output: OutputSpec
    quantize: Quantizer | None = None


def create_chained_session(
    cache_key: str, parts: Sequence[NetworkPart], thread_count: int
) -> Session:
    """Return a session that feeds each part's output to the next, and returns all outputs."""
    path = ensure_converted(cache_key, partial(_convert_parts, parts))
    signature = Signature([parts[0].input], [part.output for part in parts])
    return OpenVinoSession(path, signature, thread_count)


def _convert_parts(parts: Sequence[NetworkPart]) -> openvino.Model:
    parameters = []
    outputs: list[openvino.Output] = []
    for part in parts:
        signature = Signature([part.input], [part.output])
        model = convert_and_quantize(part.build_module, signature, part.quantize)
        (parameter,), (result,) = model.get_parameters(), model.get_results()
        if outputs:
            parameter.output(0).replace(outputs[-1])
        else:
            parameters.append(parameter)
        outputs.append(result.input_value(0))
    return openvino.Model(outputs, parameters)
