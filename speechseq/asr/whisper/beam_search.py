"""The joint CTC/attention beam search (Watanabe et al., 2017), batched over chunks.

    score(tokens) = log P_attention(tokens) + weight * CTC prefix score + hotword bonus

The CTC term penalizes words that are not in the audio, and ending before the audio does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from speechseq.asr.ctc.word_alignment import CtcPrefixScorer
from speechseq.asr.decoding_options import BeamSearchOptions
from speechseq.asr.hotword_trie import HotwordNode, HotwordTrie
from speechseq.core.arrays import FloatArray
from speechseq.models.whisper.decoder import DecodingState, StepInput, TextDecoder
from speechseq.models.whisper.decoder_backend import CrossAttentionCache
from speechseq.models.whisper.tokenizer import WhisperTokenizer

MAX_TOKENS = 440  # Whisper has 448 positions, including the prompt
PRE_BEAM_SIZE = 6  # tokens per hypothesis that get a CTC score, apart from hotword tokens
CTC_PRE_BEAM_MARGIN = 4.0  # a token this far below the beam threshold may still win on CTC score
# Hypotheses are recombined if they share this many last tokens and end within this many frames.
RECOMBINATION_TOKENS, RECOMBINATION_FRAMES = 3, 5
MAX_LOOP_PERIOD = 60  # in tokens
MIN_LOOP_TOKENS = 8  # after the first occurrence
MIN_REPETITION_FRAMES = 4  # a speaker cannot repeat anything within 80 ms


class SearchTask(NamedTuple):
    """The input of the search for one chunk."""

    cross_kv: CrossAttentionCache
    prompt: list[int]
    scorer: CtcPrefixScorer | None


class DecodedToken(NamedTuple):
    token_id: int
    log_probability: float
    attention_weights: FloatArray  # cross-attention when it was predicted, shape (frames,)
    frame: int  # the peak of the CTC prefix score, or else of `attention_weights`


@dataclass(eq=False)
class Hypothesis:
    """A token sequence with its CTC and hotword state.

    Attributes:
        tokens: The tokens after the prompt.
        cache_slots: Slots in the self-attention cache. The last token has one only after it is fed.
        attention_score: Sum of the token log probabilities.
        last_word: The text of the last word, which may be incomplete.
        entry_scores: The CTC forward scores before `last_word`; empty without a scorer.
        exit_scores: The CTC forward scores at the last letter of `last_word`.
        ctc_score: The weighted CTC prefix score.
        hotword_node: The state in the hotword trie.
        committed_bonus: The bonus of the completed hotwords.
    """

    tokens: tuple[DecodedToken, ...]
    cache_slots: tuple[int, ...]
    attention_score: float
    last_word: str
    entry_scores: FloatArray
    exit_scores: FloatArray
    ctc_score: float
    hotword_node: HotwordNode
    committed_bonus: float

    @property
    def score(self) -> float:
        return self.committed_score + self.hotword_node.bonus

    @property
    def committed_score(self) -> float:
        """The score without the partial bonus of an incomplete hotword."""
        return self.attention_score + self.ctc_score + self.committed_bonus

    def has_prefix(self, other: Hypothesis) -> bool:
        """Return whether this hypothesis is `other` or descends from it."""
        length = len(other.tokens)
        return len(self.tokens) >= length and self.tokens[length - 1] is other.tokens[-1]


@dataclass(frozen=True)
class JointBeamSearch:
    """Runs one `Beam` per task, and batches their hypotheses into shared decoder steps."""

    decoder: TextDecoder
    tokenizer: WhisperTokenizer
    hotword_trie: HotwordTrie
    options: BeamSearchOptions

    def decode(self, tasks: Sequence[SearchTask]) -> list[tuple[DecodedToken, ...]]:
        """Return the best token sequence of each task, including the end token."""
        state = DecodingState(self.decoder, [task.cross_kv for task in tasks])
        beams = [Beam(self, task) for task in tasks]
        while batch := _schedule_hypotheses(beams, self.decoder.backend.step_rows):
            inputs = [
                StepInput(
                    i, h.cache_slots, [h.tokens[-1].token_id] if h.tokens else tasks[i].prompt
                )
                for i, h in batch
            ]
            output = state.decode_step(inputs, [h.cache_slots for b in beams for h in b.active])
            candidates: dict[int, list[Hypothesis]] = {index: [] for index, _ in batch}
            for (index, hypothesis), slots, logits, weights in zip(batch, *output, strict=True):
                hypothesis.cache_slots = slots
                candidates[index] += beams[index].expand_hypothesis(hypothesis, logits, weights)
            for index, hypotheses in candidates.items():
                beams[index].prune_candidates(hypotheses)
        return [beam.best.tokens for beam in beams]


def _schedule_hypotheses(beams: list[Beam], free_rows: int) -> list[tuple[int, Hypothesis]]:
    """Fill one decoder step with whole beams, and return each hypothesis with its beam's index.

    Beams with the most audio left have priority, so that all finish at about the same time.
    """
    indices = []
    for index, beam in sorted(enumerate(beams), key=lambda pair: -pair[1].remaining_frames):
        if beam.row_count <= free_rows:
            indices.append(index)
            free_rows -= beam.row_count
    return [(index, hypothesis) for index in indices for hypothesis in beams[index].active]


class Beam:
    """The search state of one chunk.

    Attributes:
        best: The best finished hypothesis.
        active: The unfinished hypotheses, best first.
    """

    def __init__(self, search: JointBeamSearch, task: SearchTask) -> None:
        self._search, self._task, self._options = search, task, search.options
        scores = task.scorer.initial_scores if task.scorer else np.zeros(0, np.float32)
        root = search.hotword_trie.root
        self.best = Hypothesis((), (), -np.inf, "", scores, scores, 0, root, 0)
        self.active = [Hypothesis((), (), 0, "", scores, scores, 0, root, 0)]
        self._hypotheses_by_suffix: dict[tuple[int, ...], Hypothesis] = {}

    @property
    def row_count(self) -> int:
        """The number of tokens that this beam feeds to the next decoder step."""
        return sum(1 if h.tokens else len(self._task.prompt) for h in self.active)

    @property
    def remaining_frames(self) -> int:
        tokens = self.active[0].tokens if self.active else ()
        return len(self._task.cross_kv.frame_to_token) - (tokens[-1].frame if tokens else 0)

    def expand_hypothesis(
        self, parent: Hypothesis, logits: FloatArray, attention_weights: FloatArray
    ) -> Iterator[Hypothesis]:
        """Yield `parent` extended by each token in the pre-beam. `logits` is modified in place."""
        tokenizer, cross_kv = self._search.tokenizer, self._task.cross_kv
        scores = logits[: tokenizer.end_token + 1]
        scores[tokenizer.suppressed_tokens] = -np.inf
        if not parent.tokens:
            scores[tokenizer.end_token] = -np.inf
        scores -= scores.max()
        significant_ids = np.flatnonzero(scores > -16)
        log_normalizer = float(np.log(np.exp(scores[significant_ids]).sum()))
        cutoff = -self._options.beam_threshold - (CTC_PRE_BEAM_MARGIN if self._task.scorer else 0)
        top_ids = significant_ids[scores[significant_ids] > cutoff]
        token_ids = set(top_ids[np.argsort(-scores[top_ids])[:PRE_BEAM_SIZE]].tolist())
        for node in (parent.hotword_node, self._search.hotword_trie.root):
            arc_ids, bonuses = node.outgoing_arcs
            token_ids.update(arc_ids[scores[arc_ids] + bonuses > cutoff].tolist())
        if len(parent.tokens) >= min(MAX_TOKENS, 20 + len(cross_kv.frame_to_token)):
            token_ids, scores[tokenizer.end_token] = {tokenizer.end_token}, 0
        frame_weights = cross_kv.expand_to_frames(attention_weights)
        boundary_scores = self._finish_word(parent)
        for token_id in sorted(token_ids):
            score = float(scores[token_id]) - log_normalizer
            yield self._append_token(parent, boundary_scores, token_id, score, frame_weights)

    def prune_candidates(self, candidates: list[Hypothesis]) -> None:
        """Update `best` and `active` from the candidates of one step. A loop ends a candidate."""
        end_token = self._search.tokenizer.end_token
        unfinished = []
        for candidate in candidates:
            if looped_count := count_looped_tokens(candidate.tokens):
                last_token = candidate.tokens[-looped_count]._replace(token_id=end_token)
                candidate.tokens = (*candidate.tokens[:-looped_count], last_token)
            if candidate.tokens[-1].token_id != end_token:
                unfinished.append(candidate)
            elif candidate.score > self.best.score:
                self.best = candidate
        unfinished.sort(key=lambda hypothesis: -hypothesis.score)
        for candidate in list(unfinished):
            if candidate in unfinished:
                unfinished = self._recombine_hypotheses(candidate, unfinished)
        # A partial hotword bonus may be revoked, so it must not push other hypotheses out.
        best_committed = max(unfinished, key=lambda h: h.committed_score, default=self.best)
        cutoff = max(best_committed.committed_score - self._options.beam_threshold, self.best.score)
        self.active = [
            candidate
            for rank, candidate in enumerate(unfinished)
            if candidate.score > cutoff
            and (rank < self._options.beam_size or candidate is best_committed)
        ]

    def _recombine_hypotheses(
        self, candidate: Hypothesis, unfinished: list[Hypothesis]
    ) -> list[Hypothesis]:
        """Return `unfinished` without the worse of `candidate` and an equivalent hypothesis.

        The equivalent may be a few steps older, as when only `candidate` contains a comma. If it
        loses, its descendants are removed.
        """
        suffix = tuple(token.token_id for token in candidate.tokens[-RECOMBINATION_TOKENS:])
        existing = self._hypotheses_by_suffix.get(suffix)
        if (
            existing
            and len(candidate.tokens) - len(existing.tokens) <= RECOMBINATION_TOKENS
            and abs(candidate.tokens[-1].frame - existing.tokens[-1].frame) <= RECOMBINATION_FRAMES
            and not candidate.has_prefix(existing)
        ):
            unrelated = [h for h in unfinished if not h.has_prefix(existing)]
            if existing.score >= candidate.score and len(unrelated) < len(unfinished):
                return [h for h in unfinished if h is not candidate]
            unfinished = unrelated
        self._hypotheses_by_suffix[suffix] = candidate
        return unfinished

    def _finish_word(self, hypothesis: Hypothesis) -> FloatArray:
        """Return the forward scores if a word boundary follows `hypothesis`."""
        if not self._task.scorer:
            return hypothesis.exit_scores
        filler_score = (
            self._options.number_filler_score if _has_digit(hypothesis.last_word) else None
        )
        return self._task.scorer.append_gap(hypothesis.exit_scores, filler_score)

    def _append_token(
        self,
        parent: Hypothesis,
        boundary_scores: FloatArray,
        token_id: int,
        log_probability: float,
        attention_weights: FloatArray,
    ) -> Hypothesis:
        tokenizer, scorer = self._search.tokenizer, self._task.scorer
        is_end = token_id == tokenizer.end_token
        text = " " if is_end else tokenizer.decode_token(token_id)
        if text[:1] == " ":
            entry_scores, word = boundary_scores, text
        else:
            entry_scores, word = parent.entry_scores, parent.last_word + text
        exit_scores, ctc_score = entry_scores, 0.0
        if scorer:
            exit_scores = scorer.score_word(entry_scores, word)
            if _has_digit(word):  # "2" may become "25", which is not spoken with a leading "two"
                filler_score = np.float32(self._options.number_filler_score * len(word))
                exit_scores = np.maximum(exit_scores, entry_scores + filler_score)
            prefix_score = exit_scores[-1] if is_end else exit_scores.max()
            ctc_score = self._options.ctc_weight * float(prefix_score)
        frame = int((exit_scores if scorer else attention_weights).argmax())
        return Hypothesis(
            (*parent.tokens, DecodedToken(token_id, log_probability, attention_weights, frame)),
            parent.cache_slots,
            parent.attention_score + log_probability,
            word,
            entry_scores,
            exit_scores,
            ctc_score,
            *self._search.hotword_trie.advance_state(
                parent.hotword_node, parent.committed_bonus, token_id, text
            ),
        )


def _has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))


def count_looped_tokens(tokens: Sequence[DecodedToken]) -> int:
    """Return how many trailing tokens are a decoder loop, or 0.

    A loop repeats earlier tokens at the same frames, whereas a speaker's repetition advances.
    """
    last_id = tokens[-1].token_id
    for period in range(1, min(MAX_LOOP_PERIOD, len(tokens) // 2) + 1):
        count = -(-MIN_LOOP_TOKENS // period) * period
        if tokens[-1 - period].token_id != last_id or count + period > len(tokens):
            continue
        pairs = list(zip(tokens[-count:], tokens[-count - period :], strict=False))
        if all(later.token_id == earlier.token_id for later, earlier in pairs) and (
            median(later.frame - earlier.frame for later, earlier in pairs) < MIN_REPETITION_FRAMES
        ):
            return count
    return 0
