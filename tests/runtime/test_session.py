"""Both implementations of `Session`, and the checks of conversion and quantization."""

import numpy as np
import pytest
import torch
from torch import nn

from speechseq.errors import ModelError
from speechseq.runtime import torch_session
from speechseq.runtime.base import InputSpec, OutputSpec, Signature
from speechseq.runtime.device import Device
from speechseq.runtime.openvino.export import convert_module
from speechseq.runtime.openvino.quantization import quantize_static

INPUTS = [InputSpec("values", (-1,)), InputSpec("indices", (-3,), "int64")]
SIGNATURE = Signature(INPUTS, [OutputSpec("selected"), OutputSpec("next_indices", "int64")])


class Gather(nn.Module):
    def forward(self, values, indices):
        return values.index_select(0, indices), indices + 1


@pytest.fixture(params=[None, "cpu"], ids=["openvino", "torch"])
def session(request, tmp_path, monkeypatch):
    """A session in reduced precision, whose floats cannot represent odd integers above 2048."""
    monkeypatch.setenv("SPEECHSEQ_CACHE", str(tmp_path))
    monkeypatch.setattr(torch_session, "get_float_dtype", lambda _: torch.float16)
    return Device(1, request.param).create_session("gather", Gather, SIGNATURE, allow_bf16=True)


def test_integer_inputs_and_outputs_are_exact_in_reduced_precision(session):
    values, indices = np.arange(70_000) % 7.0, np.array([2049, 30_521, 69_999])
    outputs = session.run(indices=indices, values=values)
    assert list(outputs) == ["selected", "next_indices"]
    np.testing.assert_array_equal(outputs["selected"], np.float32(values[indices]), strict=True)
    np.testing.assert_array_equal(outputs["next_indices"], indices + 1, strict=True)


def test_session_accepts_read_only_and_strided_arrays(session):
    values = np.arange(4, dtype=np.float32)
    values.flags.writeable = False
    assert session.run(values=values, indices=np.arange(4)[::-2])["selected"].tolist() == [3, 1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["values", "indices"], "indices must be int64, got float64"),
        (["values"], r"inputs must be \['values', 'indices'\], got \['values'\]"),
        (["values", "index"], "inputs must be"),
        (["values", "indices", "extra"], "inputs must be"),
    ],
)
def test_signature_rejects_wrong_names_and_types(names, message):
    with pytest.raises(TypeError, match=message):
        SIGNATURE.bind_inputs({name: np.zeros(3) for name in names})


def test_conversion_rejects_undeclared_output_type():
    with pytest.raises(TypeError, match=r"got \['float32', 'int64'\]"):
        convert_module(Gather(), Signature(INPUTS, [OutputSpec("a"), OutputSpec("b")]))


def test_static_quantization_rejects_unknown_layer():
    module = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    model = convert_module(module, Signature([InputSpec("x", (1, 4, 8))], [OutputSpec("y")]))
    ranges = np.repeat([[-1.0], [1.0], [0.0]], 8, axis=1)
    with pytest.raises(ModelError, match=r"lacks: renamed$"):
        quantize_static(model, {"0": ranges, "renamed": ranges})
    quantize_static(model, {"0": ranges})
    assert [node.get_type_name() for node in model.get_ops()].count("FakeQuantize") == 1
