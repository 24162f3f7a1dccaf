"""The results of tagging. Times are presentation times in seconds, or None for plain text."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Slot:
    """A filled slot."""

    name: str
    text: str  # the value as listed in the templates, or else the same as `heard`
    heard: str  # the substring of the turn's text
    channel: int | None
    start: float | None
    end: float | None
    confidence: float
    offset: int  # of `heard`, in characters of the turn's text
    corrected: bool = False  # `text` is a listed value that matches `heard` only approximately

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "text": self.text,
            "heard": self.heard,
            "channel": self.channel,
            "start": self.start,
            "end": self.end,
            "confidence": self.confidence,
            "offset": self.offset,
            "corrected": self.corrected,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            name=fields["name"],
            text=fields["text"],
            heard=fields["heard"],
            channel=fields["channel"],
            start=fields["start"],
            end=fields["end"],
            confidence=fields["confidence"],
            offset=fields["offset"],
            corrected=fields.get("corrected", False),
        )


@dataclass(frozen=True)
class KeyTerm:
    """A word that contributed to a turn's label."""

    text: str
    channel: int | None
    start: float | None
    end: float | None
    weight: float  # its share of the turn's attention

    def to_dict(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "channel": self.channel,
            "start": self.start,
            "end": self.end,
            "weight": self.weight,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            text=fields["text"],
            channel=fields["channel"],
            start=fields["start"],
            end=fields["end"],
            weight=fields["weight"],
        )


@dataclass(frozen=True)
class Turn:
    """One speaker's turn, or one sentence of it, with its label and slots."""

    text: str
    channel: int | None
    start: float | None
    end: float | None
    label: str | None  # None for small talk
    confidence: float  # the probability of `label`, including None
    slots: list[Slot]
    key_terms: list[KeyTerm]
    speaker: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object, with `speaker` only if it is known."""
        fields = {
            "text": self.text,
            "channel": self.channel,
            "start": self.start,
            "end": self.end,
            "label": self.label,
            "confidence": self.confidence,
            "slots": [slot.to_dict() for slot in self.slots],
            "key_terms": [term.to_dict() for term in self.key_terms],
        }
        if self.speaker is not None:
            fields["speaker"] = self.speaker
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            text=fields["text"],
            channel=fields["channel"],
            start=fields["start"],
            end=fields["end"],
            label=fields["label"],
            confidence=fields["confidence"],
            slots=[Slot.from_dict(slot) for slot in fields["slots"]],
            key_terms=[KeyTerm.from_dict(term) for term in fields["key_terms"]],
            speaker=fields.get("speaker"),
        )


@dataclass(frozen=True)
class TaggedDocument:
    """The tagged turns of a recording, or of one line of a text file."""

    path: Path
    line: int | None
    turns: list[Turn]

    @property
    def label(self) -> str | None:
        """The label with the most text, weighted by confidence. Small talk is ignored."""
        scores: dict[str | None, float] = {None: 0}
        for turn in self.turns:
            if turn.label is not None:
                scores[turn.label] = scores.get(turn.label, 0) + turn.confidence * len(turn.text)
        return max(scores, key=scores.__getitem__)

    @property
    def confidence(self) -> float | None:
        """The highest confidence among the turns that have `label`."""
        label = self.label
        return max((t.confidence for t in self.turns if t.label == label), default=None)

    @property
    def slots(self) -> list[Slot]:
        return [slot for turn in self.turns for slot in turn.slots]

    @property
    def key_terms(self) -> list[KeyTerm]:
        """The key terms of the turns that have `label`, by descending weight."""
        label = self.label
        terms = (term for turn in self.turns if turn.label == label for term in turn.key_terms)
        return sorted(terms, key=lambda term: -term.weight)

    def to_dict(self) -> dict[str, Any]:
        """Return the object of the JSON format: the turns, and the summary derived from them."""
        return {
            "path": str(self.path),
            "line": self.line,
            "label": self.label,
            "confidence": self.confidence,
            "slots": [slot.to_dict() for slot in self.slots],
            "key_terms": [term.to_dict() for term in self.key_terms],
            "turns": [turn.to_dict() for turn in self.turns],
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. The summary is not read, as the properties derive it."""
        turns = [Turn.from_dict(turn) for turn in fields["turns"]]
        return cls(path=Path(fields["path"]), line=fields.get("line"), turns=turns)
