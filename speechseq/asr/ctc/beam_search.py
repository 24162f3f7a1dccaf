"""Greedy and prefix beam search over CTC letter posteriors (Graves et al., 2006)."""

from typing import Any

import numpy as np

from speechseq.asr.decoding_options import CtcDecodingOptions
from speechseq.core.arrays import FloatArray, IntArray
from speechseq.jit import compile_kernel
from speechseq.lm.decoding_graph import DecodingGraph, score_next_word
from speechseq.lm.ngram import NO_CONTEXT, NgramModel, RecordArray, advance_context
from speechseq.lm.prefix_tree import ROOT
from speechseq.text.units import BLANK, SPACE

OOV_NODE = -1  # the last word is not a prefix of any word in the lexicon
# A node of the trie of all prefixes that the search has created. Index 0 is the empty prefix.
PREFIX_DTYPE = np.dtype(
    [
        ("parent", np.int32),
        ("letter", np.int32),
        ("child", np.int32),  # head of the linked list of this prefix's extensions
        ("sibling", np.int32),  # next entry in the parent's list
        ("node", np.int32),  # of the last word, in the lexicon's letter tree
        ("word_length", np.int32),  # of the last word
        ("context", np.int32),  # in the word n-gram model
        ("letter_context", np.int32),  # in the letter n-gram model
        ("frame", np.int32),  # at which `next_p_blank` and `next_p_nonblank` were last reset
        ("lm_score", np.float64),  # of the completed words
        ("lm_lookahead", np.float64),  # estimate of what the last word will add to `lm_score`
        ("letter_lm_score", np.float64),  # of the last word
        ("p_blank", np.float64),  # log probability of the paths that end in a blank
        ("p_nonblank", np.float64),  # log probability of the paths that end in `letter`
        ("next_p_blank", np.float64),
        ("next_p_nonblank", np.float64),
    ]
)


def greedy_search(log_posteriors: FloatArray) -> IntArray:
    """Return the best label of each frame, with repeats merged and blanks removed."""
    path = log_posteriors.argmax(axis=1)
    return np.asarray(path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)])


@compile_kernel()
def prefix_beam_search(
    log_posteriors: FloatArray,
    graph: DecodingGraph,
    options: CtcDecodingOptions,
    letter_model: NgramModel | None = None,
) -> tuple[IntArray, float]:
    """Return the best letter sequence and its CTC log probability (Hannun et al., 2014).

    For a prefix h that ends in the letter e, with y the posteriors of a frame:

        p_blank'(h)      += (p_blank(h) + p_nonblank(h)) y(blank)
        p_nonblank'(h)   += p_nonblank(h) y(e)
        p_nonblank'(h c) += (p_blank(h) + p_nonblank(h) [c != e]) y(c)

    A space adds the n-gram score of the preceding word. Out-of-vocabulary (OOV) words are allowed,
    with a penalty.

    Args:
        log_posteriors: Shape (frames, letters).
        graph: The lexicon and the word n-gram model.
        options: Weights and beam widths.
        letter_model: A letter n-gram model whose score is added to the OOV penalty.
    """
    frame_count, letter_count = log_posteriors.shape
    prefixes = np.zeros(4096, PREFIX_DTYPE)
    prefixes[0].context = graph.start_context
    prefixes[0].p_nonblank, prefixes[0].frame = -np.inf, -1
    if letter_model is not None:
        prefixes[0].letter_context = advance_context(letter_model, NO_CONTEXT, SPACE)[1]
    prefix_count = 1
    beam: Any = np.zeros(1, np.int64)
    active = np.zeros(options.beam_size * (letter_count + 1), np.int64)
    for frame in range(frame_count):
        if prefix_count + len(active) > len(prefixes):
            extra_records = np.zeros(len(prefixes) + len(active), PREFIX_DTYPE)
            prefixes = np.concatenate((prefixes, extra_records))
        scores = log_posteriors[frame]
        candidate_letters = np.flatnonzero(scores >= scores.max() - options.letter_beam)
        active_count = 0
        for parent_id in beam:
            parent = prefixes[parent_id]
            p_total = np.logaddexp(parent.p_blank, parent.p_nonblank)
            active_count = _activate_prefix(prefixes, parent_id, frame, active, active_count)
            parent.next_p_blank = p_total + scores[BLANK]
            parent.next_p_nonblank = np.logaddexp(
                parent.next_p_nonblank, parent.p_nonblank + scores[parent.letter]
            )
            for letter in candidate_letters[candidate_letters != BLANK]:
                child_id = parent.child
                while child_id and prefixes[child_id].letter != letter:
                    child_id = prefixes[child_id].sibling
                if not child_id:
                    child_id, prefix_count = prefix_count, prefix_count + 1
                    if letter_model is not None:
                        score, context = advance_context(
                            letter_model, parent.letter_context, letter
                        )
                        prefixes[child_id].letter_lm_score = parent.letter_lm_score + score
                        prefixes[child_id].letter_context = context
                    _extend_prefix(prefixes, parent_id, child_id, letter, graph, options)
                active_count = _activate_prefix(prefixes, child_id, frame, active, active_count)
                p_entry = (parent.p_blank if letter == parent.letter else p_total) + scores[letter]
                prefixes[child_id].next_p_nonblank = np.logaddexp(
                    prefixes[child_id].next_p_nonblank, p_entry
                )
        costs = np.empty(active_count)
        for index in range(active_count):
            prefix = prefixes[active[index]]
            prefix.p_blank, prefix.p_nonblank = prefix.next_p_blank, prefix.next_p_nonblank
            ctc_score = np.logaddexp(prefix.p_blank, prefix.p_nonblank)
            costs[index] = -ctc_score - prefix.lm_score - prefix.lm_lookahead
        beam = active[np.argsort(costs)[: options.beam_size]]

    best_id, best_score, best_ctc_score = 0, -np.inf, 0.0
    for prefix_id in beam:
        prefix = prefixes[prefix_id]
        ctc_score = np.logaddexp(prefix.p_blank, prefix.p_nonblank)
        word_score, _ = _finish_word(prefixes, prefix_id, prefix.letter_lm_score, graph, options)
        total_score = ctc_score + prefix.lm_score + word_score
        if total_score > best_score:
            best_id, best_score, best_ctc_score = prefix_id, total_score, ctc_score
    letters = np.zeros(frame_count, np.int64)
    start = frame_count
    while best_id:
        start -= 1
        letters[start], best_id = prefixes[best_id].letter, prefixes[best_id].parent
    return letters[start:], best_ctc_score


@compile_kernel()
def _activate_prefix(
    prefixes: RecordArray, prefix_id: int, frame: int, active: IntArray, active_count: int
) -> int:
    """Add a prefix to `active`, at most once per frame, and return the new `active_count`."""
    prefix = prefixes[prefix_id]
    if prefix.frame == frame:
        return active_count
    prefix.frame, prefix.next_p_blank, prefix.next_p_nonblank = frame, -np.inf, -np.inf
    active[active_count] = prefix_id
    return active_count + 1


@compile_kernel()
def _extend_prefix(
    prefixes: RecordArray,
    parent_id: int,
    child_id: int,
    letter: int,
    graph: DecodingGraph,
    options: CtcDecodingOptions,
) -> None:
    """Initialize the record `child_id` as the prefix `parent_id` followed by `letter`."""
    parent, child, tree = prefixes[parent_id], prefixes[child_id], graph.letter_tree
    child.parent, child.letter, child.frame = parent_id, letter, -1
    child.sibling, parent.child = parent.child, child_id
    if letter == SPACE:
        score, child.context = _finish_word(
            prefixes, parent_id, child.letter_lm_score, graph, options
        )
        child.lm_score, child.node, child.letter_lm_score = parent.lm_score + score, ROOT, 0
        return
    child.lm_score, child.context = parent.lm_score, parent.context
    child.word_length, child.node = parent.word_length + 1, OOV_NODE
    oov_score = options.unknown_word + options.unknown_letter * child.word_length
    lm_lookahead = oov_score + child.letter_lm_score
    if parent.node != OOV_NODE:
        for node in range(tree.child_offsets[parent.node], tree.child_offsets[parent.node + 1]):
            if tree.units[node] == letter:
                child.node, lm_lookahead = node, max(lm_lookahead, tree.lm_lookahead[node])
    child.lm_lookahead = options.language_weight * lm_lookahead + options.word_bonus


@compile_kernel()
def _finish_word(
    prefixes: RecordArray,
    prefix_id: int,
    letter_lm_score: float,
    graph: DecodingGraph,
    options: CtcDecodingOptions,
) -> tuple[float, int]:
    """Return the weighted language model score of the prefix's last word, and the next context."""
    prefix, tree = prefixes[prefix_id], graph.letter_tree
    if prefix.word_length == 0:
        return 0.0, prefix.context
    score = options.unknown_word + options.unknown_letter * prefix.word_length + letter_lm_score
    context, node = NO_CONTEXT, prefix.node
    if node != OOV_NODE and tree.word_offsets[node] < tree.word_offsets[node + 1]:
        score = -np.inf
        for word in tree.words[tree.word_offsets[node] : tree.word_offsets[node + 1]]:
            word_score, word_context = score_next_word(graph, prefix.context, word)
            if word_score > score:
                score, context = word_score, word_context
    return options.language_weight * score + options.word_bonus, context
