"""Hotword biasing for beam search, with a token trie that awards a partial bonus on each arc.

A hypothesis that leaves the trie before a hotword is complete loses the partial bonus.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from speechseq.core.arrays import FloatArray, IntArray


class Tokenizer(Protocol):
    """A subword tokenizer, in which a word's first token includes the preceding space."""

    def encode_text(self, text: str, /) -> list[int]:
        """Return the token IDs of `text`."""

    def decode_token(self, token: int, /) -> str:
        """Return the text of one token."""


@dataclass(eq=False)
class HotwordNode:
    """A token prefix of one or more hotwords."""

    bonus: float = 0.0  # accumulated from the root
    is_terminal: bool = False
    children: dict[int, HotwordNode] = field(default_factory=dict)

    @cached_property
    def outgoing_arcs(self) -> tuple[IntArray, FloatArray]:
        """The token IDs that continue this prefix, and the bonus that each adds."""
        bonuses = [child.bonus - self.bonus for child in self.children.values()]
        return np.array(list(self.children), np.int64), np.array(bonuses, np.float32)


class HotwordTrie:
    """The token sequences of the hotwords, both as given and with an initial capital.

    A hotword earns `letter_bonus` for each letter, up to `max_bonus`.
    """

    def __init__(
        self, hotwords: Iterable[str], tokenizer: Tokenizer, letter_bonus: float, max_bonus: float
    ) -> None:
        self.root = HotwordNode()
        for hotword in hotwords:
            for variant in dict.fromkeys([hotword, hotword[0].upper() + hotword[1:]]):
                node = self.root
                for token_id in tokenizer.encode_text(f" {variant}"):
                    letter_count = len(tokenizer.decode_token(token_id).strip())
                    bonus = node.bonus + letter_bonus * letter_count
                    child = HotwordNode(min(bonus, max_bonus))
                    node = node.children.setdefault(token_id, child)
                node.is_terminal = True

    def advance_state(
        self, node: HotwordNode, committed_bonus: float, token_id: int, token_text: str
    ) -> tuple[HotwordNode, float]:
        """Return the node and the committed bonus after one more token.

        A hotword's bonus is committed when the hotword is followed by a word boundary.
        """
        if token_id in node.children:
            return node.children[token_id], committed_bonus
        if node.is_terminal and not token_text[:1].isalnum():
            committed_bonus += node.bonus
        return self.root.children.get(token_id, self.root), committed_bonus
