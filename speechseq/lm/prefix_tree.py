"""Lexical prefix trees over HMM states or letters, and the table of word spellings."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from speechseq.core.arrays import FloatArray
from speechseq.lm.array_cache import Arrays
from speechseq.lm.ngram import Int32Array
from speechseq.text.units import encode_letters

ROOT = 0


class PrefixTree(NamedTuple):
    """A prefix tree as flat arrays, with its nodes in breadth-first order.

    Attributes:
        units: The HMM state or letter of each node. The root has unit 0: silence, or the blank.
        child_offsets: The children of node `n` are `range(child_offsets[n], child_offsets[n + 1])`.
        word_offsets: The words that end at `n` are `words[word_offsets[n] : word_offsets[n + 1]]`.
        words: Word IDs, grouped by their final node.
        lm_lookahead: The best unigram log probability at or below each node, so that branches
            with only rare words are pruned early.
    """

    units: Int32Array
    child_offsets: Int32Array
    word_offsets: Int32Array
    words: Int32Array
    lm_lookahead: FloatArray

    def to_dict(self) -> Arrays:
        """Return the fields under the keys that name the files in the cache."""
        return {
            "units": self.units,
            "children": self.child_offsets,
            "endings": self.word_offsets,
            "words": self.words,
            "look_ahead": self.lm_lookahead,
        }

    @classmethod
    def from_dict(cls, stored: Arrays) -> PrefixTree:
        """Invert `to_dict`."""
        return cls(
            units=stored["units"],
            child_offsets=stored["children"],
            word_offsets=stored["endings"],
            words=stored["words"],
            lm_lookahead=stored["look_ahead"],
        )

    def find_child(self, node: int, unit: int) -> int | None:
        """Return the child of `node` that is labeled `unit`, if there is one."""
        start, end = self.child_offsets[node : node + 2].tolist()
        units = self.units[start:end].tolist()
        return start + units.index(unit) if unit in units else None

    def find_words(self, units: Iterable[int]) -> list[int]:
        """Return the IDs of the words whose unit sequence is exactly `units`."""
        node = ROOT
        for unit in units:
            if (child := self.find_child(node, unit)) is None:
                return []
            node = child
        return list(self.words[self.word_offsets[node] : self.word_offsets[node + 1]].tolist())

    def find_words_by_spelling(self, spelling: str) -> list[int]:
        """Return the IDs of the words with `spelling`, in a tree over the English letters."""
        return self.find_words(encode_letters(spelling)[:-1])


EMPTY_TREE = PrefixTree(
    units=np.zeros(1, np.int32),
    child_offsets=np.ones(2, np.int32),
    word_offsets=np.zeros(2, np.int32),
    words=np.zeros(0, np.int32),
    lm_lookahead=np.zeros(1, np.float32),
)


class SpellingTable(NamedTuple):
    """Word `w` is spelled `letters[offsets[w] : offsets[w + 1]]`, which ends with a space."""

    letters: Int32Array
    offsets: Int32Array

    def to_dict(self) -> Arrays:
        """Return the fields under the keys that name the files in the cache."""
        return {"letters": self.letters, "starts": self.offsets}

    @classmethod
    def from_dict(cls, stored: Arrays) -> SpellingTable:
        """Invert `to_dict`."""
        return cls(letters=stored["letters"], offsets=stored["starts"])

    @classmethod
    def from_words(cls, words: Sequence[Sequence[int]]) -> SpellingTable:
        """Build a table from the letter IDs of each word."""
        letters = np.array([letter for word in words for letter in word], np.int32)
        return cls(letters, np.cumsum([0, *map(len, words)], dtype=np.int32))

    def concatenate(self, other: SpellingTable) -> SpellingTable:
        """Return a table in which the words of `other` follow those of this one."""
        offsets = np.r_[self.offsets, other.offsets[1:] + self.offsets[-1]]
        return SpellingTable(np.r_[self.letters, other.letters], offsets)


def extend_tree(
    tree: PrefixTree, entries: Iterable[tuple[int, Sequence[int]]], unigrams: FloatArray
) -> PrefixTree:
    """Return a copy of `tree` with `entries` added, and with its look-ahead scores recomputed.

    Args:
        tree: The tree to extend; `EMPTY_TREE` builds a new one.
        entries: Pairs of a word ID and a unit sequence, one pair for each pronunciation.
        unigrams: Log probabilities of all old and new words, indexed by word ID.
    """
    old_node_count = len(tree.units)
    new_nodes: dict[tuple[int, int], int] = {}  # keyed by parent and unit
    new_word_ends = set()
    for word_id, word_units in entries:
        node = ROOT
        for unit in word_units:
            old_child = tree.find_child(node, unit) if node < old_node_count else None
            node = old_child or new_nodes.setdefault((node, unit), old_node_count + len(new_nodes))
        new_word_ends.add((node, word_id))
    old_nodes = np.arange(old_node_count)
    new_parents, new_units = np.array(list(new_nodes), np.int64).reshape(-1, 2).T
    parents = np.r_[-1, old_nodes.repeat(np.diff(tree.child_offsets)), new_parents]
    units = np.r_[tree.units, new_units]

    # Renumber the nodes in breadth-first order, one level at a time.
    by_parent = np.argsort(parents, kind="stable")
    child_offsets = np.searchsorted(parents[by_parent], np.arange(len(units) + 1))
    child_counts = np.diff(child_offsets)
    levels = [np.array([ROOT])]
    while (counts := child_counts[levels[-1]]).any():
        starts = (child_offsets[levels[-1]] - np.cumsum(counts) + counts).repeat(counts)
        levels.append(by_parent[starts + np.arange(len(starts))])
    order = np.concatenate(levels)
    new_indices = np.empty_like(order)
    new_indices[order] = np.arange(len(order))

    new_end_nodes, new_words = np.array(sorted(new_word_ends), np.int64).reshape(-1, 2).T
    end_nodes = np.r_[old_nodes.repeat(np.diff(tree.word_offsets)), new_end_nodes]
    words = np.r_[tree.words, new_words]
    lm_lookahead = np.full(len(units), -np.inf, np.float32)
    np.maximum.at(lm_lookahead, end_nodes, unigrams[words])
    for level in reversed(levels[1:]):
        np.maximum.at(lm_lookahead, parents[level], lm_lookahead[level])
    lm_lookahead[ROOT] = 0
    return PrefixTree(
        units[order].astype(np.int32),
        np.cumsum(np.r_[1, child_counts[order]], dtype=np.int32),
        np.cumsum(np.r_[0, np.bincount(end_nodes, minlength=len(order))[order]], dtype=np.int32),
        words[np.argsort(new_indices[end_nodes], kind="stable")].astype(np.int32),
        lm_lookahead[order],
    )
