"""Selects, validates and loads the recognizer that the options ask for."""

from speechseq.asr.base import Recognizer
from speechseq.asr.hybrid.custom_recognizer import CustomRecognizer
from speechseq.asr.hybrid.recognizer import HybridRecognizer
from speechseq.asr.model_selection import resolve_model
from speechseq.asr.options import RecognitionOptions
from speechseq.asr.transducer.recognizer import TransducerRecognizer
from speechseq.asr.transducer.single_pass import ParakeetHybridRecognizer
from speechseq.asr.whisper.recognizer import JointRecognizer, WhisperRecognizer

# The first one that the options select is used, so specific recognizers precede general ones.
RECOGNIZERS: list[type[Recognizer]] = [
    ParakeetHybridRecognizer,
    TransducerRecognizer,
    CustomRecognizer,
    HybridRecognizer,
    JointRecognizer,
    WhisperRecognizer,
]


def select_recognizer(
    options: RecognitionOptions, *, inspect_checkpoint: bool = False
) -> type[Recognizer]:
    """Return the recognizer class for `options`.

    Args:
        options: The recognition options.
        inspect_checkpoint: Skip recognizers that cannot run `options.model`, which may download it.

    Raises:
        OptionError: The selected recognizer does not support one of `options`.
    """
    options = resolve_model(options)
    recognizer = next(
        candidate
        for candidate in RECOGNIZERS
        if candidate.is_selected(options)
        and (not inspect_checkpoint or candidate.supports_checkpoint(options))
    )
    recognizer.get_info(options).validate_options(options)
    return recognizer


def validate_options(options: RecognitionOptions) -> RecognitionOptions:
    """Return `options`, or raise `OptionError` if their recognizer does not support them."""
    select_recognizer(options)
    return options


def load_recognizer(options: RecognitionOptions, threads: int) -> Recognizer:
    """Validate `options` and load their recognizer, with networks that use `threads` threads."""
    validate_options(options)  # before any download
    return select_recognizer(options, inspect_checkpoint=True)(resolve_model(options), threads)
