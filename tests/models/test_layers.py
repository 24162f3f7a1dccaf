"""The recurrent cells: their equations, padding and conversion."""

import numpy as np
import pytest
import torch

from speechseq.models.config import CELLS
from speechseq.models.recurrent import Jordan, Peephole, Recurrent
from speechseq.runtime.base import InputSpec, OutputSpec, Signature
from speechseq.runtime.device import Device


@pytest.fixture(autouse=True)
def seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def make_gated_cell(peepholes=(0, 0, 0)):
    """Build one cell with the inputs (value, store, clear, read), whose gates are saturated."""
    cell = Peephole(4, 1)
    rows = [[0, 100, 0, 0], [0, 0, -100, 0], [1, 0, 0, 0], [0, 0, 0, 100]]
    cell.drive.weight.copy_(torch.tensor(rows))
    cell.drive.bias.copy_(torch.tensor([-50, 50, 0, -50]))
    cell.feedback.weight.zero_()
    cell.peepholes.copy_(torch.tensor(peepholes))
    return lambda steps: cell(torch.tensor([steps], dtype=torch.float32))[0, :, 0].numpy()


def test_peephole_lstm_stores_retains_clears_and_outputs():
    a, b = np.tanh([0.3, 0.2])
    steps, expected = zip(
        ([0.3, 1, 0, 0], 0),  # store, with the output gate closed
        ([0.9, 0, 0, 0], 0),  # keep
        ([0.9, 0, 0, 1], a),  # read out
        ([0.2, 1, 0, 1], a + b),  # store more
        ([0.9, 0, 1, 1], 0),  # clear
        ([0.2, 1, 0, 1], b),
        strict=True,
    )
    assert make_gated_cell()(steps) == pytest.approx(np.tanh(expected), abs=1e-6)


@pytest.mark.parametrize(
    ("peepholes", "read", "expected"),
    [
        ((-500, 0, 0), 1, [1, 1]),  # a nonzero cell state closes the input gate at the next step
        ((0, -500, 0), 1, [1, 1]),  # or closes the forget gate before the next store
        ((0, 0, 125), 0, [0, 2]),  # the output gate reads the new cell state, and opens above 0.4
    ],
)
def test_each_peephole_gate_reads_cell_state(peepholes, read, expected):
    actual = make_gated_cell(peepholes)([[0.3, 1, 0, read]] * 2)
    assert actual == pytest.approx(np.tanh(np.tanh(0.3) * np.array(expected)), abs=1e-5)


def test_zero_peepholes_equal_torch_lstm():
    cell = Peephole(3, 5)
    fused = torch.nn.LSTM(3, 5, batch_first=True)
    inputs = torch.randn(2, 7, 3)
    cell.drive.weight.copy_(fused.weight_ih_l0)
    cell.drive.bias.copy_(fused.bias_ih_l0 + fused.bias_hh_l0)
    cell.feedback.weight.copy_(fused.weight_hh_l0)
    torch.testing.assert_close(cell(inputs), fused(inputs)[0])


def test_jordan_feeds_back_its_output():
    cell, inputs = Jordan(3, 5), torch.randn(1, 2, 3)
    first = cell.output(cell.drive(inputs[:, 0]).tanh()).tanh()
    second = cell.output((cell.drive(inputs[:, 1]) + cell.feedback(first)).tanh()).tanh()
    torch.testing.assert_close(cell(inputs), torch.stack([first, second], dim=1))


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_padding_is_ignored_and_unidirectional_layers_are_causal(cell, bidirectional):
    network = Recurrent(cell, 3, 5, 2, bidirectional=bidirectional).eval()
    inputs, lengths = torch.randn(3, 6, 3), torch.tensor([4, 6, 1])
    states, summaries = network(inputs, lengths)
    for row, length in enumerate(lengths):
        unpadded, summary = network(inputs[row : row + 1, :length])
        torch.testing.assert_close(
            (states[row, :length], summaries[row]), (unpadded[0], summary[0])
        )
        assert not states[row, length:].any()
    prefix_states = network(inputs[:, :2])[0][1]
    assert torch.allclose(prefix_states, states[1, :2], atol=1e-6) != bidirectional


@pytest.mark.parametrize("cell", CELLS)
def test_converted_cell_accepts_any_batch_size_and_length(cell, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEECHSEQ_CACHE", str(tmp_path))
    network = Recurrent(cell, 3, 8, 2).eval()
    signature = Signature([InputSpec("x", (-2, -5, 3))], [OutputSpec("states"), OutputSpec("last")])
    session = Device(1).create_session(cell, lambda: network, signature)
    for inputs in (torch.randn(1, 1, 3), torch.randn(4, 9, 3), torch.randn(3, 2, 3)):
        for actual, expected in zip(
            session.run(x=inputs.numpy()).values(), network(inputs), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-4)
