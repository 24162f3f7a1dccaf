"""A grammar of sentence templates and value lists, from which training sentences are sampled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import islice, product
from math import prod
from random import Random
from typing import NamedTuple

from speechseq.tagging.examples import LabeledSentence, Phrase
from speechseq.tagging.tokenization import MAX_TOKENS, to_spoken_words

MAX_EXPANSIONS = 500  # per value; one with more is a pattern, and is not enumerated
MAX_NESTED_REFERENCES = 60


class Reference(NamedTuple):
    """`{slot:list_name}` in a template."""

    slot: str
    list_name: str


@dataclass(frozen=True)
class Choice:
    """Alternative node sequences: `(a|b)`, or `[a|b]` if `is_optional`."""

    options: list[list[Node]]
    is_optional: bool = False

    def iter_references(self) -> Iterator[Reference]:
        for node in (node for option in self.options for node in option):
            if not isinstance(node, str):
                yield from node.iter_references() if isinstance(node, Choice) else [node]


type Node = str | Reference | Choice


class Template(NamedTuple):
    body: Choice
    label: str
    line: int


def normalize_list_name(name: str) -> str:
    """Return the comparison key of a list name, ignoring case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


class Grammar:
    def __init__(
        self, templates: list[Template], lists: dict[str, list[Choice]], built_in_names: set[str]
    ) -> None:
        """Raise `ValueError` if a referenced list is empty, cyclic or nested too deeply."""
        self.templates, self._lists, self._built_in_names = templates, lists, built_in_names
        self._slot_names: dict[str, str] = {}  # the first spelling of each normalized name
        self._list_names_by_slot: dict[str, dict[str, None]] = {}
        for template in templates:
            for slot, list_name in template.body.iter_references():
                slot = self._slot_names.setdefault(normalize_list_name(slot), slot)
                self._list_names_by_slot.setdefault(slot, {})[list_name] = None
                if not lists.get(list_name):
                    raise ValueError(
                        f"line {template.line}: {{{slot}}} has no values; add a line like "
                        f"'{list_name}: one value, another', or name a file with --values"
                    )
        self._validate_lists()
        self._expansion_cache: dict[str, list[str]] = {}

    def _validate_lists(self) -> None:
        dependencies = {
            name: {reference.list_name for value in values for reference in value.iter_references()}
            for name, values in self._lists.items()
        }
        reference_counts: dict[str, int] = {}
        try:
            for name in TopologicalSorter(dependencies).static_order():
                if not self._lists.get(name):
                    raise ValueError(f"the list {name!r} has no values")
                references_by_value = (value.iter_references() for value in self._lists[name])
                reference_counts[name] = 1 + max(
                    sum(reference_counts[r.list_name] for r in references)
                    for references in references_by_value
                )
                if reference_counts[name] > MAX_NESTED_REFERENCES:
                    raise ValueError(
                        f"a value of {name!r} has over {MAX_NESTED_REFERENCES} nested lists"
                    )
        except CycleError as error:
            raise ValueError(f"the list {error.args[1][0]!r} references itself") from error

    def sample_sentence(self, template: Template, rng: Random) -> LabeledSentence:
        """Return one random expansion of `template`."""
        phrases = (
            Phrase(to_spoken_words(text), slot)
            for text, slot in self._sample_texts(template.body, rng)
        )
        return LabeledSentence.from_phrases(islice(phrases, MAX_TOKENS), template.label)

    def _sample_texts(self, node: Node, rng: Random) -> Iterator[tuple[str, str | None]]:
        """Yield the (text, slot) pairs of a random expansion of `node`."""
        if isinstance(node, str):
            yield node, None
        elif isinstance(node, Reference):
            parts = self._sample_texts(rng.choice(self._lists[node.list_name]), rng)
            value = "".join(text for text, _ in islice(parts, MAX_TOKENS))
            if rng.random() < 0.5:  # a listed digit code represents any code
                value = re.sub(
                    r"\d{3,}(?<!00)", lambda match: _sample_digit_code(match[0], rng), value
                )
            yield value[: 5 * MAX_TOKENS], self._slot_names.get(normalize_list_name(node.slot))
        elif not node.is_optional or rng.random() < 0.5:
            for part in rng.choice(node.options):
                yield from self._sample_texts(part, rng)

    def expand_slot_values(self) -> dict[str, list[str]]:
        """Return each slot's values in the user's spelling, excluding built-in lists."""
        return {
            slot: list(
                dict.fromkeys(form for name in list_names for form in self._expand_list(name))
            )
            for slot, list_names in self._list_names_by_slot.items()
        }

    def _expand_list(self, name: str) -> list[str]:
        if name not in self._expansion_cache:
            values = [] if name in self._built_in_names else self._lists[name]
            forms = (
                " ".join(form.split()) for value in values for form in self._expand_node(value)
            )
            self._expansion_cache[name] = [form for form in forms if to_spoken_words(form)]
        return self._expansion_cache[name]

    def _expand_node(self, node: Node) -> list[str]:
        if not isinstance(node, Choice):
            return [node] if isinstance(node, str) else self._expand_list(node.list_name)
        forms = [""] if node.is_optional else []
        for option in node.options:
            parts = [self._expand_node(part) for part in option]
            if len(parts) == 1 or prod(map(len, parts)) <= MAX_EXPANSIONS:
                forms += map("".join, product(*parts))
        return forms


def _sample_digit_code(code: str, rng: Random) -> str:
    return "".join(rng.choices("0123456789", k=len(code)))
