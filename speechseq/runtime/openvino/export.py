"""Conversion of a torch module to an OpenVINO model, through `torch.export`."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

# Lazy, so that `backend` is the first to import OpenVINO however the imports are sorted.
lazy from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

from speechseq.runtime.base import InputSpec, Signature
from speechseq.runtime.openvino.backend import openvino

DEFAULT_EXAMPLE_SIZE = 24  # of an axis whose size is given as -1


def convert_module(module: nn.Module, signature: Signature) -> openvino.Model:
    """Export `module` and convert it. Each node's name starts with that of its submodule and "/".

    This calls OpenVINO's frontend directly, because `openvino.convert_model` sends telemetry.
    Raises `TypeError` if the outputs differ in number or type from those of `signature`.
    """
    examples = tuple(map(_create_example, signature.inputs))
    dynamic_axes = [
        {axis: Dim.AUTO for axis, size in enumerate(spec.shape) if size < 0}
        for spec in signature.inputs
    ]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.export.export(module.eval(), examples, dynamic_shapes=dynamic_axes)
        graph = program.module(check_guards=False)
    _carry_loop_constants(graph)
    # The frontend does not own the decoder, which must stay referenced until conversion ends.
    decoder = TorchFXPythonDecoder(graph, mark_node_callback=_name_node, dynamic_shapes=True)
    frontend = openvino.frontend.FrontEndManager().load_by_framework("pytorch")
    source = frontend.load(decoder)
    # Export fixes the length of an RNN's input, but OpenVINO's RNNs take any length.
    for port, spec in zip(source.get_inputs(), signature.inputs, strict=True):
        shape = openvino.PartialShape([max(-1, size) for size in spec.shape])
        source.set_partial_shape(port, shape)
        source.set_element_type(port, openvino.Type(np.dtype(spec.dtype)))
    model = frontend.convert(source)
    actual_types = [output.get_element_type().to_dtype().name for output in model.outputs]
    if actual_types != (expected_types := [spec.dtype for spec in signature.outputs]):
        raise TypeError(f"signature declares outputs {expected_types}, got {actual_types}")
    return model


def _create_example(spec: InputSpec) -> Tensor:
    shape = [DEFAULT_EXAMPLE_SIZE if size == -1 else abs(size) for size in spec.shape]
    return torch.zeros(shape, dtype=getattr(torch, spec.dtype))


def _carry_loop_constants(module: torch.fx.GraphModule) -> None:
    """Turn each `while_loop`'s additional inputs, which OpenVINO rejects, into carried ones."""
    for loop in module.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.while_loop
    ):
        condition, body, carried, constants = loop.args
        loop.args = condition, body, (*carried, *constants), ()
        body_graph: Any = module.get_submodule(body.target).graph
        output, inputs = body_graph.output_node(), body_graph.find_nodes(op="placeholder")
        output.args = ((*output.args[0], *inputs[len(carried) :]),)


def _name_node(decoder: Any, node: Any) -> None:
    source = getattr(decoder, "pt_module", None)  # an inlined constant has none
    if isinstance(source, torch.fx.Node) and (module_stack := source.meta.get("nn_module_stack")):
        module_name, _ = next(reversed(module_stack.values()))
        node.set_friendly_name(f"{module_name}/{node.get_friendly_name()}")
