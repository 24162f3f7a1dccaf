"""The configuration fingerprint: a digest of the options and models that determine a transcript."""

import json
from dataclasses import replace
from pathlib import Path

from speechseq.asr.model_selection import resolve_model
from speechseq.asr.options import RecognitionOptions
from speechseq.asr.registry import select_recognizer
from speechseq.errors import InputError
from speechseq.hashing import compute_digest, compute_file_digest
from speechseq.models.pretrained import RECOGNITION_ENCODER


def compute_fingerprint(options: RecognitionOptions) -> str:
    """Return the digest that is stored with each transcript. No network is loaded.

    Files are identified by their content. The keys below are a stored format: add the key of a
    new option only when that option is set, or every existing transcript becomes out of date.
    """
    fields: dict[str, object] = {
        "language": sorted(options.languages),
        "translate": options.translate,
        "hotwords": _parse_path(options.hotwords),
        "lexicon": _parse_path(options.lexicon),
        "lm": _parse_path(options.lm),
        "device": None,  # it does not affect the transcript, but stored digests include the key
    }
    if options.chinese_script:
        fields["chinese_script"] = options.chinese_script
    options = resolve_model(options)
    fields |= select_recognizer(options).get_fingerprint_fields(options)
    return compute_digest(json.dumps(fields, sort_keys=True, default=_hash_file))


def compute_superseded_fingerprint(options: RecognitionOptions) -> str | None:
    """Return the fingerprint of `options` with whisper-small, if they leave the model open.

    That was the default model of release 0.3.0, and its transcripts still count as up to date.
    """
    if options.model or not resolve_model(options).model:
        return None
    return compute_fingerprint(replace(options, model=RECOGNITION_ENCODER.repository))


def _parse_path(value: object) -> object:
    return Path(value) if isinstance(value, str) else value


def _hash_file(path: Path) -> str:
    try:
        return compute_file_digest(path)
    except OSError as error:
        raise InputError.from_os_error(path, error) from error
