"""Batched search for a token-and-duration transducer (Xu et al., 2023).

Each step emits a token or the blank, and skips frames. Without hotwords the search is greedy. With
them, a hypothesis also branches along the arcs of the hotword trie. Its cost is its regret: the
sum, over its steps, of the best logit minus the chosen one. The greedy path therefore costs 0 at
any length, and the search cannot prefer an empty output as a search over probabilities does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from speechseq.asr.hotword_trie import HotwordNode, HotwordTrie
from speechseq.core.arrays import FloatArray
from speechseq.runtime.base import Session

MAX_TOKENS_PER_FRAME = 10  # then the search advances, even if the model predicts a duration of 0
MAX_BRANCHES = 3  # hypotheses within a hotword, besides the best one without its partial bonus
LOOK_AHEAD_BONUS = 6.0  # how far a branch's regret may exceed its partial bonus


class Emission(NamedTuple):
    token: int
    frame: int
    duration: int  # in encoder frames; it may be 0
    probability: float


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A token sequence, and the encoder frame that it reads next."""

    state: FloatArray  # the LSTM's hidden and cell state before the last token: (2, layers, size)
    node: HotwordNode
    emissions: tuple[Emission, ...] = ()
    frame: int = 0
    score: float = 0.0  # the bonus of completed hotwords, minus the regret

    @property
    def final_score(self) -> float:
        """The score if the current word ends here."""
        return self.score + (self.node.bonus if self.node.is_terminal else 0)


@dataclass(frozen=True)
class TransducerSearch:
    """Decodes several chunks at once. A chunk's result does not depend on the others.

    Attributes:
        step: The decoder step, with a fixed batch size.
        durations: The frame count of each duration logit, which follow the token logits.
        token_texts: The text of each token, of which the blank is the last.
        token_bias: Added to the token logits; -inf forbids a token.
        hotwords: The hotword trie, which may be empty.
    """

    step: Session
    durations: Sequence[int]
    token_texts: Sequence[str]
    token_bias: FloatArray
    hotwords: HotwordTrie

    def decode_chunks(self, encoded: Sequence[FloatArray]) -> list[tuple[Emission, ...]]:
        """Return the tokens for each encoder output of shape (frames, size)."""
        shapes = {spec.name: spec.shape for spec in self.step.signature.inputs}
        layer_count, batch_size, size = shapes["hidden"]
        initial = Hypothesis(np.zeros((2, layer_count, size), np.float32), self.hotwords.root)
        beams = [[initial] for _ in encoded]
        while rows := list(_select_rows(beams, encoded)):
            for batch in batched(rows, batch_size, strict=False):
                tokens = np.full(batch_size, self._blank)  # the blank also starts a sequence
                states = np.zeros((2, *shapes["hidden"]), np.float32)
                frames = np.zeros(shapes["encoded"], np.float32)
                for row, (index, hypothesis) in enumerate(batch):
                    if hypothesis.emissions:
                        tokens[row] = hypothesis.emissions[-1].token
                    states[:, :, row] = hypothesis.state
                    frames[row] = encoded[index][hypothesis.frame]
                outputs = self.step.run(
                    tokens=tokens, hidden=states[0], cell=states[1], encoded=frames
                )
                states = np.stack([outputs["hidden"], outputs["cell"]])
                for row, (index, hypothesis) in enumerate(batch):
                    beams[index].remove(hypothesis)
                    beams[index] += self._extend(
                        hypothesis, outputs["logits"][row], states[:, :, row]
                    )
            beams = [self._prune_beam(beam) for beam in beams]
        return [max(beam, key=lambda item: item.final_score).emissions for beam in beams]

    @property
    def _blank(self) -> int:
        return len(self.token_texts) - 1

    def _extend(
        self, hypothesis: Hypothesis, logits: FloatArray, state: FloatArray
    ) -> Iterator[Hypothesis]:
        """Yield `hypothesis` extended by the best token, and by the best arcs of the trie."""
        duration = self.durations[int(logits[self._blank + 1 :].argmax())]
        logits = logits[: self._blank + 1] - logits[: self._blank + 1].max()
        normalizer, biased = np.exp(logits).sum(), logits + self.token_bias
        best_token = int(biased.argmax())
        regrets, frame = biased[best_token] - biased, hypothesis.frame
        recent = hypothesis.emissions[1 - MAX_TOKENS_PER_FRAME :]
        is_stuck = sum(item.frame == frame for item in recent) == MAX_TOKENS_PER_FRAME - 1
        for token in dict.fromkeys([best_token, *self._propose_tokens(hypothesis.node, regrets)]):
            if token == self._blank:
                yield replace(hypothesis, frame=frame + max(1, duration))
                continue
            node, score = self.hotwords.advance_state(
                hypothesis.node, hypothesis.score, token, self.token_texts[token]
            )
            emission = Emission(token, frame, duration, float(np.exp(logits[token]) / normalizer))
            yield Hypothesis(
                state,
                node,
                (*hypothesis.emissions, emission),
                frame + max(duration, is_stuck),
                score - float(regrets[token]),
            )

    def _propose_tokens(self, node: HotwordNode, regrets: FloatArray) -> Iterator[int]:
        """Yield the most promising tokens that continue `node` or start another hotword."""
        for source in dict.fromkeys([node, self.hotwords.root]):
            tokens, bonuses = source.outgoing_arcs
            gains = bonuses - regrets[tokens]
            best = np.argsort(-gains)[:MAX_BRANCHES]
            yield from tokens[best[gains[best] > -LOOK_AHEAD_BONUS - source.bonus]].tolist()

    def _prune_beam(self, beam: list[Hypothesis]) -> list[Hypothesis]:
        """Keep the best hypothesis, and the best ones that may still complete a hotword."""
        best = max(beam, key=lambda item: item.score)
        branches = [
            item
            for item in beam
            if item is not best
            and item.node is not self.hotwords.root
            and item.score + item.node.bonus + LOOK_AHEAD_BONUS > best.score
        ]
        branches.sort(key=lambda item: -item.score - item.node.bonus)
        return [best, *branches[:MAX_BRANCHES]]


def _select_rows(
    beams: Sequence[list[Hypothesis]], encoded: Sequence[FloatArray]
) -> Iterator[tuple[int, Hypothesis]]:
    """Yield the hypotheses at the earliest frame of each unfinished beam, with its index."""
    for index, (beam, frames) in enumerate(zip(beams, encoded, strict=True)):
        if (frame := min(item.frame for item in beam)) < len(frames):
            yield from ((index, item) for item in beam if item.frame == frame)
