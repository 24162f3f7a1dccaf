"""Choices and defaults that the commands and the API share. Imports must stay fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from speechseq.errors import OptionError

ChannelMode = Literal["auto", "mix", "separate"]
CHANNEL_MODES: tuple[ChannelMode, ...] = get_args(ChannelMode)

DecoderName = Literal["hybrid", "ctc", "greedy"]
DECODERS: tuple[DecoderName, ...] = get_args(DecoderName)

DeviceName = Literal["auto", "cpu", "cuda"]
DEVICES: tuple[DeviceName, ...] = get_args(DeviceName)

TAG_FORMATS = ("json", "csv", "conll")
IMAGE_FORMATS = ("png", "svg", "pdf")
DEFAULT_INDEX = Path("indexes/default")
MIN_LINE_LENGTH, MAX_LINE_LENGTH = 12, 200
MIN_CUE_S, MAX_CUE_S = 1.0, 60.0


@dataclass(frozen=True)
class SubtitleOptions:
    """The limits of a subtitle cue: characters in a line, and seconds of speech."""

    line_length: int = 42
    cue_duration_s: float = 7.0

    def __post_init__(self) -> None:
        for name, value, low, high in (
            ("--line-length", self.line_length, MIN_LINE_LENGTH, MAX_LINE_LENGTH),
            ("--cue-duration", self.cue_duration_s, MIN_CUE_S, MAX_CUE_S),
        ):
            if not low <= value <= high:
                raise OptionError(f"{name} must be from {low:g} to {high:g}, got {value}")


DEFAULT_SUBTITLE_OPTIONS = SubtitleOptions()


def validate_choice(name: str, value: str, allowed: Sequence[str]) -> None:
    """Raise `OptionError` unless `value`, of the parameter `name`, is one of `allowed`."""
    if value not in allowed:
        raise OptionError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")


def get_image_format(path: Path) -> str:
    """Return the format that the extension of `path` names, or raise `OptionError`."""
    extension = path.suffix.lower().removeprefix(".")
    validate_choice(f"{path}: the extension", extension, IMAGE_FORMATS)
    return extension
