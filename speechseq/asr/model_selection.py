"""Chooses the pretrained model when the options name none. It downloads nothing."""

from dataclasses import replace
from pathlib import Path

from speechseq.asr.options import RecognitionOptions
from speechseq.models.languages import ENGLISH, PARAKEET_LANGUAGES
from speechseq.models.pretrained import FASTCONFORMER, PARAKEET, WHISPER_TURBO
lazy from speechseq.models.checkpoint import read_metadata


def resolve_model(options: RecognitionOptions) -> RecognitionOptions:
    """Return `options` with `model` set. It stays None for whisper-small.

    The model is Parakeet, unless `weights` were trained over whisper-small, or Parakeet can write
    none of the languages. A translation must be in English, so for that only English counts.
    """
    if options.model:
        return options
    if options.weights:
        is_parakeet = read_metadata(Path(options.weights)).get("encoder") == FASTCONFORMER.identity
        return replace(options, model=PARAKEET.name) if is_parakeet else options
    writable = {ENGLISH} if options.translate else set(PARAKEET_LANGUAGES)
    if not options.languages or writable.intersection(options.languages):
        return replace(options, model=PARAKEET.name)
    return select_whisper_model(options)


def select_whisper_model(options: RecognitionOptions) -> RecognitionOptions:
    """Return `options` with the Whisper model for them. The turbo model cannot translate."""
    is_turbo = options.accurate and not options.translate
    return replace(options, model=WHISPER_TURBO.name if is_turbo else None)
