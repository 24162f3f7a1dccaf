"""The options of every command and stage that recognizes speech."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from speechseq.asr.options import RecognitionOptions
from speechseq.cli import options
from speechseq.options import DECODERS, DEVICES
lazy from speechseq.asr.registry import validate_options
lazy from speechseq.models.checkpoint import read_metadata

Command = Callable[..., Any]
RECOGNITION_OPTIONS = {
    "language": click.option(
        "--language",
        metavar="CODES",
        show_default="detect",
        help="Candidate languages, such as en or en,es. zh-Hans or zh-Hant also sets the script.",
    ),
    "translate": click.option(
        "--translate", is_flag=True, help="Translate other languages into English."
    ),
    "accurate": click.option(
        "--accurate",
        is_flag=True,
        help="Use whisper-large-v3-turbo for uncertain words and other languages; slower.",
    ),
    "hotwords": click.option(
        "--hotwords", type=options.EXISTING_FILE, help="Names and terms to boost, one per line."
    ),
    "passes": click.option(
        "--passes",
        type=click.IntRange(1, 2),
        show_default="2; 1 with --decoder or --lexicon",
        help="1 runs only the hybrid RNN-HMM/CTC decoder: lowercase English.",
    ),
    "decoder": click.option(
        "--decoder",
        type=click.Choice(DECODERS, case_sensitive=False),
        show_default="hybrid",
        help="The decoder of pass 1. greedy uses no lexicon or language model.",
    ),
    "lexicon": click.option(
        "--lexicon", type=options.EXISTING_FILE, help="Restrict pass 1 to these words."
    ),
    "lm": click.option(
        "--lm",
        type=options.EXISTING_FILE,
        help="The n-gram language model of pass 1, in ARPA format.",
    ),
    "model": click.option(
        "--model",
        metavar="NAME|DIR",
        show_default="nvidia/parakeet-tdt-0.6b-v3",
        help="A Parakeet or Whisper checkpoint. openai/whisper-small is a smaller download.",
    ),
    "weights": click.option(
        "--weights",
        type=options.EXISTING_FILE,
        help="A custom recognizer or acoustic model, from `speechseq train`.",
    ),
    "device": click.option(
        "--device",
        type=click.Choice(DEVICES, case_sensitive=False),
        default="auto",
        help="auto selects a CUDA GPU if torch finds one.",
    ),
}


def add_recognition_options(command: Command, omit: tuple[str, ...] = ()) -> Command:
    """Add the options not in `omit`. `command` receives them as one argument, `settings`."""

    @wraps(command)
    def call_with_settings(**parameters: Any) -> Any:
        values = {
            field.name: parameters.pop(field.name)
            for field in fields(RecognitionOptions)
            if field.name not in omit
        }
        settings = RecognitionOptions(**values)
        # Validation imports the registry, which a command that does not transcribe can skip.
        if settings != RecognitionOptions():
            validate_options(settings)
        return command(settings=settings, **parameters)

    decorated: Command = call_with_settings
    for name, option in reversed(RECOGNITION_OPTIONS.items()):
        decorated = decorated if name in omit else option(decorated)
    return decorated


def split_weights(
    paths: Sequence[Path], settings: RecognitionOptions
) -> tuple[Path | None, RecognitionOptions]:
    """Return the search weights in `paths`, and `settings` with the recognizer weights."""
    recognizer_paths = [path for path in paths if read_metadata(path).get("kind") == "acoustic"]
    search_paths = [path for path in paths if path not in recognizer_paths]
    if len(search_paths) > 1 or len(recognizer_paths) > 1:
        raise click.BadParameter(
            "expected at most one search model and one recognizer, "
            f"got {len(search_paths)} and {len(recognizer_paths)}",
            param_hint="--weights",
        )
    settings = replace(settings, weights=next(iter(recognizer_paths), None))
    if settings.weights:
        settings = validate_options(settings)
    return next(iter(search_paths), None), settings
