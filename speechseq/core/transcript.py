"""Transcripts and their JSON form. Times are presentation times in seconds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from speechseq.options import DEFAULT_SUBTITLE_OPTIONS, SubtitleOptions
lazy from speechseq.pipeline.output.transcript_file import save_transcript

MIN_LANGUAGE_CONFIDENCE = 0.5
LOW_CONFIDENCE = 0.8  # a mean word confidence at which about one word in five is wrong


@dataclass(frozen=True)
class Word:
    """A word with its timestamps."""

    word: str
    start: float
    end: float
    confidence: float  # the estimated probability that the word is correct

    def to_dict(self) -> dict[str, Any]:
        return {
            "word": self.word,
            "start": self.start,
            "end": self.end,
            "confidence": self.confidence,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            word=str(fields["word"]),
            start=float(fields["start"]),
            end=float(fields["end"]),
            confidence=float(fields["confidence"]),
        )


@dataclass(frozen=True)
class Segment:
    """A sentence on one channel, or the part of one between two pauses."""

    start: float
    end: float
    channel: int
    language: str  # of the audio, even in a translation
    text: str
    words: list[Word]  # empty in a translation
    language_confidence: float = 1.0
    # For keyword spotting: the first segment of an English chunk has its `pack_posteriors` output.
    packed_posteriors: bytes = field(default=b"", repr=False, compare=False)
    speaker: str | None = field(default=None, kw_only=True)  # a name from the user's transcript

    def format_label(self, *, channel: bool, speaker: bool = True) -> str:
        """Return the prefix of a line of text, such as "[channel 1] [Ana] "."""
        channel_label = f"[channel {self.channel}] " if channel else ""
        return channel_label + (f"[{self.speaker}] " if speaker and self.speaker else "")

    def format_source(self, *, channel: bool) -> str:
        """Return the name of a tier or table cell: "channel 1", "Ana" or "channel 1: Ana"."""
        if not self.speaker:
            return f"channel {self.channel}"
        return f"channel {self.channel}: {self.speaker}" if channel else self.speaker

    def iter_word_offsets(self) -> Iterator[tuple[Word, int, int]]:
        """Yield each word that occurs in `text`, with its start and end character offsets."""
        end = 0
        for word in self.words:
            if word.word and (start := self.text.find(word.word, end)) >= 0:
                end = start + len(word.word)
                yield word, start, end

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object, without `packed_posteriors`, and with `speaker` if known."""
        fields = {
            "start": self.start,
            "end": self.end,
            "channel": self.channel,
            "language": self.language,
            "text": self.text,
            "words": [word.to_dict() for word in self.words],
            "language_confidence": self.language_confidence,
        }
        if self.speaker is not None:
            fields["speaker"] = self.speaker
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            start=float(fields["start"]),
            end=float(fields["end"]),
            channel=int(fields["channel"]),
            language=str(fields["language"]),
            text=str(fields["text"]),
            words=[Word.from_dict(word) for word in fields["words"]],
            language_confidence=float(fields.get("language_confidence", 1)),
            speaker=" ".join(str(fields.get("speaker") or "").split()) or None,
        )


class ReferenceLine(NamedTuple):
    """A line of a user's transcript, without times."""

    text: str
    speaker: str | None = None


@dataclass(frozen=True)
class Disagreement:
    """A span where an aligned reference (`written`) differs from the hypothesis (`heard`)."""

    start: float
    end: float
    channel: int
    written: str
    heard: str

    @property
    def summary(self) -> str:
        return f"written: {self.written or '(nothing)'}; heard: {self.heard or '(nothing)'}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "end": self.end,
            "channel": self.channel,
            "written": self.written,
            "heard": self.heard,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            start=float(fields["start"]),
            end=float(fields["end"]),
            channel=int(fields["channel"]),
            written=str(fields["written"]),
            heard=str(fields["heard"]),
        )


@dataclass(frozen=True)
class Transcript:
    """The segments of all channels of one recording."""

    path: Path
    duration: float
    segments: list[Segment]
    disagreements: list[Disagreement] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments)

    @property
    def is_multichannel(self) -> bool:
        """Whether the segments are on more than one channel."""
        return len({segment.channel for segment in self.segments}) > 1

    @property
    def confidence(self) -> float | None:
        """The mean word confidence, which estimates the word accuracy. None without words."""
        values = [word.confidence for segment in self.segments for word in segment.words]
        return sum(values) / len(values) if values else None

    @property
    def unsure_segments(self) -> list[Segment]:
        """The segments whose `language_confidence` is below `MIN_LANGUAGE_CONFIDENCE`."""
        return [s for s in self.segments if s.language_confidence < MIN_LANGUAGE_CONFIDENCE]

    def save(
        self,
        path: str | Path,
        *,
        line_length: int = DEFAULT_SUBTITLE_OPTIONS.line_length,
        cue_duration: float = DEFAULT_SUBTITLE_OPTIONS.cue_duration_s,
    ) -> None:
        """Write in the format of the extension. Never overwrites a recording or an index file.

        `line_length` (characters) and `cue_duration` (seconds) limit subtitle cues.
        """
        save_transcript(self, Path(path), SubtitleOptions(line_length, cue_duration))

    def to_dict(self) -> dict[str, Any]:
        """Return the object of the JSON format, with `disagreements` only if there are any."""
        fields = {
            "path": str(self.path),
            "duration": self.duration,
            "segments": [segment.to_dict() for segment in self.segments],
        }
        if self.disagreements:
            fields["disagreements"] = [item.to_dict() for item in self.disagreements]
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. Unknown keys are ignored, and a missing one raises `KeyError`."""
        return cls(
            segments=[Segment.from_dict(segment) for segment in fields["segments"]],
            disagreements=[Disagreement.from_dict(d) for d in fields.get("disagreements", [])],
            path=Path(fields["path"]),
            duration=float(fields["duration"]),
        )
