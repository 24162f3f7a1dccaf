"""Argument normalization and default error handling for the API classes."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from speechseq.errors import CorruptAudioError, InputError


def to_string_list(value: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(value)] if isinstance(value, str | Path) else [str(item) for item in value]


def raise_unless_partial(error: InputError) -> None:
    """Raise `error`, or warn if the audio is only partly corrupt. Used without a `report`."""
    if not isinstance(error, CorruptAudioError):
        raise error
    warnings.warn(str(error), stacklevel=1)
