"""Test the CRF against brute-force enumeration of all tag paths."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch

from speechseq.tagging.crf import (
    Lattice,
    SlotSpan,
    constrain_transitions,
    decode_viterbi,
    spans_to_tags,
    tags_to_spans,
)
from speechseq.training.tagger.losses import MARGIN, compute_sequence_loss

TAG_NAMES = ["O", "B-a", "I-a", "B-b", "I-b"]
CASES = pytest.mark.parametrize(("seed", "length"), list(product(range(3), [1, 2, 5])))


def is_valid_path(path):
    names = ["O", *(TAG_NAMES[tag] for tag in path)]
    return all(
        current[0] != "I" or previous[1:] == current[1:] for previous, current in pairwise(names)
    )


def make_case(seed, length):
    """Return emissions, transitions, all valid paths, and their scores: (sentences, paths)."""
    rng = np.random.default_rng(seed)
    emissions = torch.tensor(3 * rng.normal(size=(2, length, 5)), dtype=torch.float32)
    emissions[..., 2] += 3  # makes the greedy path invalid
    transitions = torch.tensor(rng.normal(size=36), dtype=torch.float32)
    emissions.requires_grad = transitions.requires_grad = True
    paths = np.array(list(filter(is_valid_path, product(range(5), repeat=length))))
    padded_paths = np.pad(paths, ((0, 0), (1, 1)), constant_values=5)
    transition_scores = transitions.view(6, 6)[padded_paths[:, :-1], padded_paths[:, 1:]].sum(1)
    return (
        emissions,
        transitions,
        paths,
        emissions[:, np.arange(length), paths].sum(2) + transition_scores,
    )


def to_arrays(emissions, transitions):
    return emissions.detach().numpy(), constrain_transitions(transitions.detach().numpy())


@CASES
def test_partition_function_and_viterbi_match_enumeration(seed, length):
    *parameters, paths, scores = make_case(seed, length)
    expected = scores.logsumexp(1).tolist()
    assert Lattice(*to_arrays(*parameters)).log_partition == pytest.approx(expected, abs=1e-4)
    assert (
        decode_viterbi(*to_arrays(*parameters)).tolist() == paths[scores.argmax(1).numpy()].tolist()
    )


@CASES
def test_span_probability_matches_enumeration(seed, length):
    *parameters, paths, scores = make_case(seed, length)
    lattice, spans = Lattice(*to_arrays(*parameters)), [set(tags_to_spans(path)) for path in paths]
    for span in set.union(*spans):
        expected = scores[1].softmax(0)[[span in path_spans for path_spans in spans]].sum().item()
        assert lattice.compute_span_probability(1, span) == pytest.approx(expected, abs=1e-5)


@CASES
@pytest.mark.parametrize("loss_name", ["crf", "svm"])
def test_loss_and_gradient_match_enumeration(loss_name, seed, length):
    *parameters, paths, scores = make_case(seed, length)
    reference = np.random.default_rng(seed).integers(len(paths), size=2)
    margins = MARGIN * torch.tensor((paths[reference][:, None] != paths).sum(2))
    competitor_scores = scores.logsumexp(1) if loss_name == "crf" else (scores + margins).amax(1)
    expected = (competitor_scores - scores[[0, 1], reference]).sum()
    actual = compute_sequence_loss(*parameters, paths[reference], loss_name)
    assert actual.item() == pytest.approx(expected.item(), abs=1e-4)
    gradients = (torch.autograd.grad(loss, parameters) for loss in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_large_emissions_give_valid_paths_without_overflow():
    emissions = (300 * np.random.default_rng(0).normal(size=(3, 200, 5))).astype(np.float32)
    transitions = constrain_transitions(np.zeros(36, np.float32))
    assert all(map(is_valid_path, decode_viterbi(emissions, transitions)))
    posteriors, _ = Lattice(emissions, transitions).compute_expected_counts()
    assert posteriors.sum(2) == pytest.approx(1)


def test_adjacent_spans_of_one_slot_survive_round_trip():
    spans = [SlotSpan(1, 0, 2), SlotSpan(1, 2, 3), SlotSpan(0, 4, 6)]
    assert [TAG_NAMES[tag] for tag in spans_to_tags(spans, 6)] == "B-b I-b B-b O B-a I-a".split()
    assert list(tags_to_spans(spans_to_tags(spans, 6))) == spans
