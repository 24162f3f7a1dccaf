"""Viterbi beam search over the lexicon HMM, by token passing (Young et al., 1989).

The network's posteriors, divided by the state priors, serve as scaled likelihoods (Bourlard and
Morgan, 1994). A token is the best path into a pair of a tree node and an n-gram context:

    V[t, node, h]  = b[t, unit(node)] + max(V[t-1, node, h], V[t-1, parent(node), h])
    V[t, root, h w] = V[t, last node of w, h] + log P(w | h) + weight * CTC(letters of w)

The CTC term separates homophones such as "knight" and "night". Each word link stores the CTC
Viterbi scores for the frames around the word's end, and the next word's letters continue from
those, so the terms sum to the CTC Viterbi score of the sentence.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.asr.ctc.viterbi import score_labels
from speechseq.asr.decoding_options import HybridDecodingOptions
from speechseq.core.arrays import FloatArray, IntArray
from speechseq.jit import compile_kernel
from speechseq.lm.decoding_graph import DecodingGraph, score_next_word
from speechseq.lm.ngram import NO_CONTEXT, Int32Array, RecordArray, advance_context
from speechseq.lm.prefix_tree import ROOT, SpellingTable
from speechseq.text.units import BLANK, SILENCE

MAX_CTC_LAG_FRAMES = 10  # how far a word's CTC letters may lie outside its HMM alignment
USER_WORD_LETTER_FLOOR = np.float32(-3)  # a user word's spelling may not match its pronunciation
TOKEN_DTYPE = np.dtype(
    [
        ("score", np.float64),  # includes the language model look-ahead of `node`
        ("acoustic_score", np.float32),  # of the current word
        ("node", np.int32),  # in the state tree; OOV candidates follow its last node
        ("context", np.int32),
        ("link", np.int32),  # of the previous word
        ("start", np.int32),  # first frame of the current word
        ("word", np.int32),  # set at a word end; OOV candidates follow the lexicon's last ID
    ],
    align=True,
)
# A word link record: the backpointer of one word end. Link 0 is the start of the sentence.
LINK_DTYPE = np.dtype(
    [
        ("ctc_end_scores", np.float64, (2 * MAX_CTC_LAG_FRAMES + 1,)),  # centered on `end`
        ("acoustic_score", np.float32),
        ("ctc_score", np.float32),  # the increment due to this word's letters
        ("word", np.int32),
        ("previous", np.int32),
        ("start", np.int32),
        ("end", np.int32),
    ],
    align=True,
)


class OovCandidates(NamedTuple):
    """Out-of-vocabulary words from the CTC search. Each is a penalized garbage model in the HMM."""

    spellings: SpellingTable
    frame_ranges: IntArray  # shape (candidates, 2): the first letter's frame, and one past the last


@compile_kernel()
def viterbi_search(
    likelihoods: FloatArray,
    letter_scores: FloatArray,
    oov: OovCandidates,
    graph: DecodingGraph,
    options: HybridDecodingOptions,
) -> tuple[RecordArray, float]:
    """Return the words of the best path, as `LINK_DTYPE` records, and the path's score.

    Args:
        likelihoods: Log likelihoods, shape (frames, states), relative to the best of each frame
            and already scaled by the acoustic weight.
        letter_scores: CTC log posteriors, shape (frames, letters), relative in the same way.
        oov: The out-of-vocabulary words that the path may contain.
        graph: The lexicon and the language model.
        options: Weights and pruning limits.
    """
    frame_count, vocabulary_size = len(likelihoods), len(graph.spellings.offsets) - 1
    first_user_word = vocabulary_size - len(graph.user_log_probabilities)
    user_letter_scores = np.maximum(letter_scores, USER_WORD_LETTER_FLOOR)
    blank_sums = np.zeros(frame_count + 1)
    blank_sums[1:] = np.cumsum(letter_scores[:, BLANK])
    links = np.zeros(1 + frame_count * options.max_word_ends, LINK_DTYPE)
    links[0].ctc_end_scores[:] = -np.inf
    links[0].ctc_end_scores[MAX_CTC_LAG_FRAMES] = 0
    link_count = 1
    tokens: RecordArray = np.zeros(8 * options.max_tokens, TOKEN_DTYPE)
    next_tokens: RecordArray = np.zeros(len(tokens), TOKEN_DTYPE)
    hash_table = np.empty(4 * len(tokens) + 1, np.int32)
    word_ends = np.zeros(1, TOKEN_DTYPE)  # the tokens between two words
    word_ends[0].context = graph.start_context
    token_count = 0
    for frame in range(frame_count):
        token_count = _propagate_tokens(
            tokens[:token_count],
            word_ends,
            next_tokens,
            hash_table,
            frame,
            likelihoods[frame],
            oov,
            graph,
            options,
        )
        tokens, next_tokens = next_tokens, tokens
        word_ends = _find_word_ends(tokens[:token_count], frame + 1, oov, graph, options)
        for word_end in word_ends:
            link, is_oov = links[link_count], word_end.word >= vocabulary_size
            link.word, link.previous = word_end.word, word_end.link
            link.start, link.end = word_end.start, frame + 1
            link.acoustic_score = word_end.acoustic_score
            table = oov.spellings if is_oov else graph.spellings
            word = word_end.word - (vocabulary_size if is_oov else 0)
            spelling = table.letters[table.offsets[word] : table.offsets[word + 1]]
            is_user_word = not is_oov and word_end.word >= first_user_word
            scores = user_letter_scores if is_user_word else letter_scores
            _score_spelling(links, link_count, spelling, scores, blank_sums)
            word_end.score += options.letter_weight * link.ctc_score
            word_end.link, word_end.node = link_count, ROOT
            link_count += 1
        _rescue_word_ends(word_ends, tokens[:token_count], options.beam)

    link_id, best_score = -1, -np.inf
    for token in np.concatenate((word_ends, tokens[:token_count])):
        if token.node == ROOT:
            final_ctc_score = _extend_with_blanks(links, token.link, frame_count, blank_sums)
            trailing_score = final_ctc_score - links[token.link].ctc_end_scores.max()
            score = token.score + advance_context(graph.ngrams, token.context, graph.end_word)[0]
            score += options.letter_weight * trailing_score
            if score > best_score:
                link_id, best_score = token.link, score
    if link_id < 0:  # the audio ends inside a word
        link_id = tokens[np.argmax(tokens[:token_count].score)].link
    path = []
    while link_id:
        path.append(link_id)
        link_id = links[link_id].previous
    return links[np.array(path[::-1], np.int64)], best_score


@compile_kernel()
def _propagate_tokens(
    tokens: RecordArray,
    word_ends: RecordArray,
    next_tokens: RecordArray,
    hash_table: Int32Array,
    frame: int,
    likelihoods: FloatArray,
    oov: OovCandidates,
    graph: DecodingGraph,
    options: HybridDecodingOptions,
) -> int:
    """Advance `tokens` and `word_ends` by one frame into `next_tokens`; return how many survive.

    `hash_table` is scratch space for recombination, which maps a node and a context to an index
    into `next_tokens` by linear probing. `likelihoods` has shape (states,).
    """
    tree, node_count = graph.state_tree, len(graph.state_tree.units)
    units, child_offsets, lm_lookahead = tree.units, tree.child_offsets, tree.lm_lookahead
    garbage_score = likelihoods[SILENCE + 1 :].max() + options.unknown_frame
    best_score = -np.inf
    for token in tokens:  # an initial estimate, so that the beam prunes from the first token on
        if token.node < node_count:
            best_score = max(best_score, token.score + likelihoods[units[token.node]])
    hash_table[:] = -1
    token_count = 0
    for index in range(len(tokens) + len(word_ends)):
        token = tokens[index] if index < len(tokens) else word_ends[index - len(tokens)]
        source = token.node
        in_tree = source < node_count
        start, end = (child_offsets[source], child_offsets[source + 1]) if in_tree else (0, 0)
        base_score = token.score - (lm_lookahead[source] if in_tree else 0)
        # The arcs are the self-loop, the children and, from the root only, the OOV candidates.
        for arc in range(start - 1, end + (len(oov.frame_ranges) if source == ROOT else 0)):
            node = source if arc < start else arc if arc < end else node_count + arc - end
            if node < node_count:
                acoustic_score = likelihoods[units[node]]
                score = base_score + lm_lookahead[node] + acoustic_score
            else:
                oov_start, oov_end = oov.frame_ranges[node - node_count]
                if frame >= oov_end + MAX_CTC_LAG_FRAMES or (
                    source == ROOT and not oov_start - MAX_CTC_LAG_FRAMES <= frame <= oov_start + 2
                ):
                    continue
                acoustic_score, score = garbage_score, base_score + garbage_score
            if score < best_score - options.beam:
                continue
            best_score = max(best_score, score)
            slot = (node * 40_503 + token.context * 9_973) % len(hash_table)
            while hash_table[slot] >= 0 and (
                next_tokens[hash_table[slot]].node != node
                or next_tokens[hash_table[slot]].context != token.context
            ):
                slot = (slot + 1) % len(hash_table)
            if hash_table[slot] < 0:
                if token_count == len(next_tokens):
                    continue
                hash_table[slot], token_count = token_count, token_count + 1
            elif next_tokens[hash_table[slot]].score >= score:
                continue
            successor = next_tokens[hash_table[slot]]
            successor.score, successor.node = score, node
            successor.context, successor.link = token.context, token.link
            successor.start = frame if source == ROOT else token.start
            successor.acoustic_score = (
                acoustic_score if source == ROOT else token.acoustic_score + acoustic_score
            )
    cutoff = best_score - options.beam
    if token_count > options.max_tokens:
        scores = next_tokens[:token_count].score
        cutoff = max(cutoff, _compute_histogram_cutoff(scores, options.max_tokens))
    survivor_count = 0
    for index in range(token_count):
        if next_tokens[index].score >= cutoff:
            next_tokens[survivor_count] = next_tokens[index]
            survivor_count += 1
    return survivor_count


@compile_kernel()
def _find_word_ends(
    tokens: RecordArray,
    end_frame: int,
    oov: OovCandidates,
    graph: DecodingGraph,
    options: HybridDecodingOptions,
) -> RecordArray:
    """Return the best tokens that end a word at `end_frame`, with the n-gram model applied."""
    tree, node_count = graph.state_tree, len(graph.state_tree.units)
    word_ends: RecordArray = np.zeros(options.max_word_ends, TOKEN_DTYPE)
    # The beam must admit the end of an OOV word, or no token might survive after it.
    word_ends.score[:] = tokens.score.max() - max(options.beam, 1 - options.unknown_word)
    worst, count = 0, 0
    for token in tokens:
        node, oov_index = token.node, token.node - node_count
        is_oov = oov_index >= 0
        start, end = (
            (tree.word_offsets[node], tree.word_offsets[node + 1]) if not is_oov else (0, 1)
        )
        if is_oov and end_frame < oov.frame_ranges[oov_index, 1] - 2:
            continue
        for index in range(start, end):
            if not is_oov:
                word = tree.words[index]
                score, context = score_next_word(graph, token.context, word)
                score -= tree.lm_lookahead[node]
            else:
                word = len(graph.spellings.offsets) - 1 + oov_index
                score, context = options.unknown_word, NO_CONTEXT
            score += token.score + options.word_bonus
            if score > word_ends[worst].score:
                word_ends[worst] = token
                word_end = word_ends[worst]
                word_end.score, word_end.context, word_end.word = score, context, word
                count = min(count + 1, len(word_ends))
                worst = count if count < len(word_ends) else int(np.argmin(word_ends.score))
    return word_ends[:count]


@compile_kernel()
def _rescue_word_ends(word_ends: RecordArray, tokens: RecordArray, beam: float) -> None:
    """Raise `word_ends` into the beam if the best token no longer matches the audio.

    If a word's CTC penalty exceeds the beam, its end is pruned at every frame, and the token would
    stay in the word's last state until the chunk ends.
    """
    best = tokens[np.argmax(tokens.score)]
    if len(word_ends) and best.acoustic_score < -beam / 2:
        deficit = best.score - beam / 2 - word_ends.score.max()
        for word_end in word_ends:
            word_end.score += max(0, deficit)


@compile_kernel()
def _score_spelling(
    links: RecordArray,
    link_id: int,
    spelling: Int32Array,
    letter_scores: FloatArray,
    blank_sums: NDArray[np.float64],
) -> None:
    """Set a link's CTC scores, by extending those of the previous link through `spelling`."""
    max_lag = MAX_CTC_LAG_FRAMES
    link = links[link_id]
    previous = links[link.previous]
    start_frame = max(0, link.start - max_lag)
    scores = letter_scores[start_frame : link.end + max_lag].T
    frame_count = scores.shape[1]
    initial_score = _extend_with_blanks(links, link.previous, start_frame, blank_sums)
    entry_scores = np.full(frame_count + 1, initial_score)
    for offset in range(frame_count):
        lag = start_frame + offset - previous.end
        if lag <= max_lag:
            entry_scores[offset] = max(entry_scores[offset], previous.ctc_end_scores[lag + max_lag])
        entry_scores[offset + 1] = entry_scores[offset] + scores[BLANK, offset]
    label_ends, blank_ends = score_labels(entry_scores, spelling, scores, np.float64(-np.inf))
    link.ctc_end_scores[:] = -np.inf
    for offset in range(max(1, link.end - max_lag - start_frame), frame_count + 1):
        lag = start_frame + offset - link.end
        link.ctc_end_scores[lag + max_lag] = max(label_ends[offset], blank_ends[offset])
    previous_score = previous.ctc_end_scores.max()
    if link.ctc_end_scores.max() == -np.inf:  # more letters than frames
        link.ctc_end_scores[max_lag] = previous_score + len(spelling) * letter_scores.min()
    link.ctc_score = link.ctc_end_scores.max() - previous_score


@compile_kernel()
def _extend_with_blanks(
    links: RecordArray, link_id: int, frame: int, blank_sums: NDArray[np.float64]
) -> float:
    """Return the CTC score up to `frame` if only blanks follow the link's word."""
    link, max_lag = links[link_id], MAX_CTC_LAG_FRAMES
    best_score = -np.inf
    for end in range(max(0, link.end - max_lag), min(frame, link.end + max_lag) + 1):
        end_score = link.ctc_end_scores[end - link.end + max_lag]
        best_score = max(best_score, end_score + blank_sums[frame] - blank_sums[end])
    return best_score


@compile_kernel()
def _compute_histogram_cutoff(scores: NDArray[np.float64], count: int) -> float:
    """Return a cutoff that about `count` scores reach. This is much faster than a partition."""
    best_score = scores.max()
    bin_width = (best_score - scores.min()) / 127 + 1e-9
    histogram = np.zeros(128, np.int64)
    for score in scores:
        histogram[int((best_score - score) / bin_width)] += 1
    return float(best_score - bin_width * max(1, int((np.cumsum(histogram) <= count).sum())))
