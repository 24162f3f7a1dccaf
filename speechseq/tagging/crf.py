"""The linear-chain CRF (Lafferty et al., 2001) over BIO tags.

Tag 0 is O; slot s has B = 2s + 1 and I = 2s + 2. A path y scores

    sum over t of emissions[t, y[t]] + transitions[y[t-1], y[t]]

where the last row and column of `transitions` (tags + 1, tags + 1) stand for the sentence
boundaries. `emissions` is (batch, steps, tags), for sentences of equal length.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray, IntArray

FORBIDDEN_SCORE = -1e9
# Emission floor relative to a step's maximum, so that products do not underflow in float64.
MIN_RELATIVE_EMISSION = -200.0
type Float64Array = NDArray[np.float64]


class SlotSpan(NamedTuple):
    """A slot index and the range of tokens that fills the slot."""

    slot: int
    start: int
    end: int  # exclusive


def tags_to_spans(tags: Sequence[int]) -> Iterator[SlotSpan]:
    """Yield the slot spans of a BIO tag sequence."""
    for start, tag in enumerate(tags):
        if tag % 2:
            end = next((n for n in range(start + 1, len(tags)) if tags[n] != tag + 1), len(tags))
            yield SlotSpan(tag // 2, start, end)


def spans_to_tags(spans: Sequence[SlotSpan], length: int) -> IntArray:
    """Return the BIO tags of a sentence of `length` tokens."""
    tags = np.zeros(length, np.int64)
    for slot, start, end in spans:
        tags[start:end] = 2 * slot + 2
        tags[start] -= 1
    return tags


def constrain_transitions(transitions: FloatArray) -> FloatArray:
    """Reshape the flat parameters to (tags + 1, tags + 1), allowing I-x only after B-x or I-x."""
    size = round(transitions.size**0.5)
    previous_tags, next_tags = np.ogrid[:size, :size]
    is_inside = (next_tags % 2 == 0) & (next_tags > 0)
    is_invalid = is_inside & (previous_tags != next_tags) & (previous_tags != next_tags - 1)
    return np.where(is_invalid, np.float32(FORBIDDEN_SCORE), transitions.reshape(size, size))


def decode_viterbi(emissions: FloatArray, transitions: FloatArray) -> IntArray:
    """Return the highest-scoring tag paths, (batch, steps), by the recurrence

    best[t, j] = emissions[t, j] + max over i of (best[t-1, i] + transitions[i, j])
    """
    tag_transitions = transitions[:-1, :-1]
    best_scores = [emissions[:, 0] + transitions[-1, :-1]]
    for step in range(1, emissions.shape[1]):
        best_scores.append(
            emissions[:, step] + (best_scores[-1][:, :, None] + tag_transitions).max(1)
        )
    path = [(best_scores.pop() + transitions[:-1, -1]).argmax(1)]
    while best_scores:
        path.append((best_scores.pop() + tag_transitions.T[path[-1]]).argmax(1))
    return np.stack(path[::-1], axis=1)


def count_path_features(paths: IntArray, tag_count: int) -> tuple[Float64Array, Float64Array]:
    """Count the emissions and transitions of `paths`, (batch, steps).

    Returns one-hot tags, (batch, steps, tags), and transition counts summed over the batch, (tags +
    1, tags + 1).
    """
    padded_paths = np.pad(paths, ((0, 0), (1, 1)), constant_values=tag_count)
    transition_counts = np.zeros((tag_count + 1, tag_count + 1))
    np.add.at(transition_counts, (padded_paths[:, :-1], padded_paths[:, 1:]), 1)
    return (paths[..., None] == np.arange(tag_count)).astype(float), transition_counts


class Lattice:
    """The forward-backward algorithm, with scaling at each step (Rabiner, 1989).

        forward[t] = (forward[t-1] @ A) * B[t]
        backward[t] = A @ (B[t+1] * backward[t+1])

    A is exp(transitions) between tags, and B is exp(emissions). `log_partition` is (batch,).
    """

    def __init__(self, emissions: FloatArray, transitions: FloatArray) -> None:
        max_emissions = emissions.max(2, keepdims=True)
        self._emission_weights = emission_weights = np.exp(
            np.maximum(emissions - max_emissions, MIN_RELATIVE_EMISSION), dtype=float
        )
        self._transition_weights = transition_weights = np.exp(transitions, dtype=float)
        self._tag_weights = tag_weights = transition_weights[:-1, :-1]
        self._forward, self._backward = (
            np.empty_like(emission_weights),
            np.empty_like(emission_weights),
        )
        self.log_partition: Float64Array = max_emissions.sum((1, 2), dtype=float)
        incoming = transition_weights[-1, :-1]
        for step in range(emissions.shape[1]):
            scale = (incoming * emission_weights[:, step]).sum(1, keepdims=True)
            emission_weights[:, step] /= scale
            self.log_partition += np.log(scale[:, 0])
            self._forward[:, step] = incoming * emission_weights[:, step]
            incoming = self._forward[:, step] @ tag_weights
        final_scale = self._forward[:, -1] @ transition_weights[:-1, -1]
        self.log_partition += np.log(final_scale)
        self._backward[:, -1] = transition_weights[:-1, -1] / final_scale[:, None]
        for step in range(emissions.shape[1] - 1, 0, -1):
            self._backward[:, step - 1] = (
                emission_weights[:, step] * self._backward[:, step]
            ) @ tag_weights.T

    def compute_expected_counts(self) -> tuple[Float64Array, Float64Array]:
        """Return the expectation of `count_path_features`: the gradient of the log partition."""
        tag_posteriors, tag_count = self._forward * self._backward, len(self._tag_weights)
        forward = self._forward[:, :-1].reshape(-1, tag_count)
        backward = (self._emission_weights * self._backward)[:, 1:].reshape(-1, tag_count)
        transition_counts = np.zeros_like(self._transition_weights)
        transition_counts[:-1, :-1] = forward.T @ backward * self._tag_weights
        transition_counts[-1, :-1], transition_counts[:-1, -1] = (
            tag_posteriors[:, 0].sum(0),
            tag_posteriors[:, -1].sum(0),
        )
        return tag_posteriors, transition_counts

    def compute_span_probability(self, batch_index: int, span: SlotSpan) -> float:
        """Return the posterior probability of `span`, with exactly its slot and boundaries."""
        tag, inside_tag = 2 * span.slot + 1, 2 * span.slot + 2
        prefix_weight, backward = (
            self._forward[batch_index, span.start, tag],
            self._backward[batch_index],
        )
        for step in range(span.start + 1, span.end):
            prefix_weight *= (
                self._tag_weights[tag, inside_tag]
                * self._emission_weights[batch_index, step, inside_tag]
            )
            tag = inside_tag
        suffix_weight = backward[span.end - 1, tag]
        if span.end < len(backward):
            extension_weight = (
                self._tag_weights[tag, inside_tag]
                * self._emission_weights[batch_index, span.end, inside_tag]
            )
            suffix_weight -= extension_weight * backward[span.end, inside_tag]
        return float(prefix_weight * suffix_weight)
