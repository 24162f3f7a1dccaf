"""Recurrent and self-attention sequence layers with a common interface."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from speechseq.models.config import CELLS, CellName
from speechseq.models.layers import make_length_mask
from speechseq.options import validate_choice

FUSED_CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "elman": nn.RNN}
HEAD_COUNT = 4


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class Recurrent(nn.Module):
    """`depth` layers of `cell`. Exported without `lengths`, it accepts any batch size and length.

    `hidden_size` is per direction. `dropout` is applied between layers.
    """

    def __init__(
        self,
        cell: CellName,
        input_size: int,
        hidden_size: int,
        depth: int = 1,
        *,
        bidirectional: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        validate_choice("cell", cell, CELLS)
        self.hidden_size = hidden_size
        self.output_size = 2 * hidden_size if bidirectional else hidden_size
        self.layers: nn.Module
        if cell in FUSED_CELLS:
            self.layers = FUSED_CELLS[cell](
                input_size,
                hidden_size,
                depth,
                batch_first=True,
                bidirectional=bidirectional,
                dropout=dropout if depth > 1 else 0.0,
            )
        elif cell == "attention":
            self.layers = SelfAttention(input_size, self.output_size, depth, bidirectional, dropout)
        else:
            cell_class = Jordan if cell == "jordan" else Peephole
            self.layers = CellStack(
                cell_class, input_size, hidden_size, depth, bidirectional, dropout
            )

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Map (batch, steps, inputs) to states (batch, steps, outputs) and a summary per sequence.

        States beyond a sequence's length are zero. The summary, (batch, outputs), concatenates
        each direction's final state. For attention it is the mean of the states.
        """
        if lengths is not None and int(lengths.min()) == inputs.shape[1]:
            lengths = None  # the fused cells are much faster unpacked
        if not isinstance(self.layers, nn.RNNBase):
            states = self.layers(inputs, lengths)
            if lengths is not None:
                states = states * make_length_mask(lengths, inputs.shape[1])[..., None]
        elif lengths is None:
            states, _ = self.layers(inputs)
        else:
            packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
            states, _ = pad_packed_sequence(self.layers(packed)[0], True, 0, inputs.shape[1])
        if isinstance(self.layers, SelfAttention):
            return states, states.mean(1) if lengths is None else states.sum(1) / lengths[:, None]
        last_state = (
            states[:, -1] if lengths is None else states[torch.arange(len(states)), lengths - 1]
        )
        if self.output_size == self.hidden_size:
            return states, last_state
        return states, torch.cat(
            [last_state[:, : self.hidden_size], states[:, 0, self.hidden_size :]], dim=1
        )


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class Jordan(nn.Module):
    """Jordan (1986) feeds back the output, where Elman feeds back the hidden layer:

    h[t] = tanh(W x[t] + U y[t-1] + b),  y[t] = tanh(V h[t])
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.drive = nn.Linear(input_size, hidden_size)
        self.feedback = nn.Linear(hidden_size, hidden_size, bias=False)
        self.output = nn.Linear(hidden_size, hidden_size, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return _scan_sequence(
            self._compute_step, self.drive(inputs), self.feedback.in_features, state_count=1
        )

    def _compute_step(self, projected: Tensor, output: Tensor) -> tuple[Tensor]:
        hidden = torch.tanh(projected + self.feedback(output))
        return (torch.tanh(self.output(hidden)),)


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class Peephole(nn.Module):
    """An LSTM whose gates also read the cell state (Gers and Schmidhuber, 2000):

    i = sigmoid(Wi x + Ui h[t-1] + pi c[t-1]),  f = sigmoid(Wf x + Uf h[t-1] + pf c[t-1])
    c[t] = f c[t-1] + i tanh(Wg x + Ug h[t-1])
    o = sigmoid(Wo x + Uo h[t-1] + po c[t]),  h[t] = o tanh(c[t])

    The rows are in torch's order: i, f, g, o.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.drive = nn.Linear(input_size, 4 * hidden_size)
        self.feedback = nn.Linear(hidden_size, 4 * hidden_size, bias=False)
        self.peepholes = nn.Parameter(torch.zeros(3 * hidden_size))

    def forward(self, inputs: Tensor) -> Tensor:
        return _scan_sequence(
            self._compute_step, self.drive(inputs), self.feedback.in_features, state_count=2
        )

    def _compute_step(
        self, projected: Tensor, hidden: Tensor, cell_state: Tensor
    ) -> tuple[Tensor, Tensor]:
        input_gate, forget_gate, update, output_gate = (projected + self.feedback(hidden)).chunk(
            4, 1
        )
        input_peephole, forget_peephole, output_peephole = self.peepholes.chunk(3)
        retained = torch.sigmoid(forget_gate + forget_peephole * cell_state) * cell_state
        cell_state = retained + torch.sigmoid(
            input_gate + input_peephole * cell_state
        ) * torch.tanh(update)
        return torch.sigmoid(output_gate + output_peephole * cell_state) * torch.tanh(
            cell_state
        ), cell_state


def _scan_sequence(
    step: Callable[..., tuple[Tensor, ...]], projected: Tensor, width: int, state_count: int
) -> Tensor:
    """Apply `step(projected[:, t], *states)` over time, from `state_count` zero states.

    Returns the first state of each step, as (batch, steps, width).
    """
    states = tuple(torch.zeros_like(projected[:, 0, :width]) for _ in range(state_count))
    if not torch.compiler.is_exporting():
        outputs = []
        for step_input in projected.unbind(1):
            states = step(step_input, *states)
            outputs.append(states[0])
        return torch.stack(outputs, dim=1)

    # Export would unroll a Python loop to the example's length.
    def run_step(time: Tensor, outputs: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        states = step(projected.index_select(1, time).squeeze(1), *states)
        return time + 1, outputs.index_copy(1, time, states[0][:, None]), *states

    step_count = torch.ones_like(projected[0, :, 0], dtype=torch.int64).sum()
    initial = torch.zeros(1, dtype=torch.int64), torch.zeros_like(projected[:, :, :width]), *states
    final = torch.while_loop(lambda time, *_: time[0] < step_count, run_step, initial)  # type: ignore[no-untyped-call]
    result: Tensor = final[1]
    return result


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class CellStack(nn.Module):
    """Stacked, optionally bidirectional layers of the cells that torch does not provide."""

    def __init__(
        self,
        cell: type[Jordan | Peephole],
        input_size: int,
        hidden_size: int,
        depth: int,
        bidirectional: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        output_size = 2 * hidden_size if bidirectional else hidden_size
        widths = [input_size, *[output_size] * (depth - 1)]
        backward_widths = widths if bidirectional else []
        self.forwards = nn.ModuleList(cell(width, hidden_size) for width in widths)
        self.backwards = nn.ModuleList(cell(width, hidden_size) for width in backward_widths)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, lengths: Tensor | None) -> Tensor:
        for layer_index, cell in enumerate(self.forwards):
            inputs = self.dropout(states) if layer_index else states
            states = cell(inputs)
            if self.backwards:
                backward = _reverse_sequences(
                    self.backwards[layer_index](_reverse_sequences(inputs, lengths)), lengths
                )
                states = torch.cat([states, backward], dim=2)
        return states


def _reverse_sequences(sequences: Tensor, lengths: Tensor | None) -> Tensor:
    """Reverse each sequence within its length, so that the padding stays at the end."""
    if lengths is None:
        return sequences.flip(1)
    indices = (lengths[:, None] - 1 - torch.arange(sequences.shape[1])) % sequences.shape[1]
    return sequences.take_along_dim(indices[..., None], dim=1)


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class SelfAttention(nn.Module):
    """Transformer layers with linear distance biases for position (ALiBi; Press et al., 2022).

    If `bidirectional`, every second head attends only to the future. The others are causal.
    """

    def __init__(
        self, input_size: int, width: int, depth: int, bidirectional: bool, dropout: float
    ) -> None:
        super().__init__()
        self.bidirectional = bidirectional
        self.entry = nn.Linear(input_size, width)
        self.blocks = nn.ModuleList(TransformerBlock(width, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Tensor, lengths: Tensor | None) -> Tensor:
        positions = torch.ones_like(inputs[0, :, 0]).cumsum(0)
        distances = positions[:, None] - positions[None]
        head_distances = [distances, -distances if self.bidirectional else distances] * (
            HEAD_COUNT // 2
        )
        slopes = [8.0 ** -(head // 2) for head in range(HEAD_COUNT)]
        bias = torch.stack(
            [
                -slope * distance.abs() - 1e4 * (distance < 0)
                for slope, distance in zip(slopes, head_distances, strict=True)
            ]
        )[None]
        if lengths is not None:
            bias = bias - 1e4 * ~make_length_mask(lengths, inputs.shape[1])[:, None, None]
        states = self.entry(inputs)
        for block in self.blocks:
            states = block(states, bias)
        normalized: Tensor = self.norm(states)
        return normalized


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class TransformerBlock(nn.Module):
    """A pre-norm transformer layer whose attention takes an additive `bias`."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.head_size = math.ceil(width / HEAD_COUNT)
        inner_size = HEAD_COUNT * self.head_size
        self.heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * inner_size))
        self.join = nn.Linear(inner_size, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        qkv = self.heads(states).unflatten(2, (3 * HEAD_COUNT, self.head_size)).transpose(1, 2)
        queries, keys, values = qkv.chunk(3, dim=1)
        attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
        states = states + self.dropout(self.join(attended.transpose(1, 2).flatten(2)))
        result: Tensor = states + self.dropout(self.feed_forward(states))
        return result
