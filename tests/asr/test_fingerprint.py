"""The fingerprints that release 0.3.0 stored with its transcripts."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from speechseq.asr.fingerprint import compute_fingerprint, compute_superseded_fingerprint
from speechseq.asr.options import RecognitionOptions
from speechseq.errors import InputError
from speechseq.models.whisper.checkpoint import resolve_whisper_checkpoint
from speechseq.runtime.hub import Checkpoint

CUSTOM_MODEL = Path(__file__).parents[1] / "releases/0.3.0/models/recognizer.safetensors"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "f208f85a501b28f746faf24944f1d9c3"),
        ({"passes": 2, "decoder": "hybrid", "device": "cpu"}, "f208f85a501b28f746faf24944f1d9c3"),
        ({"passes": 1}, "c82c259b51b0583e00dbb5808dd821e9"),
        ({"decoder": "greedy"}, "563852ed180cc0687896e9dfa2943b7d"),
        ({"accurate": True}, "3132dedf35f1aa94d8847e66397713d3"),
        ({"language": "es,en-US", "translate": True}, "0b432984df8399dd9536efdb8057cebc"),
        ({"language": "zh-Hant"}, "78a39c50c9fc11832167502a33650322"),  # new in 0.4.0
        ({"hotwords": ["Kwikpay"]}, "ab63b9e43967788b6327c30e008291ad"),
        ({"hotwords": "words.txt"}, "f2386c807429deb1ee19fd1ad5801e9a"),
        ({"hotwords": "templates.txt"}, "0407d5707a87a2a0079f1590f620ac47"),
        ({"lexicon": "words.txt", "lm": "templates.txt"}, "6bacd8d7c0c005d89415264e7c4aa897"),
        ({"weights": CUSTOM_MODEL}, "3bb8bfa6bc8fb3d0ba2b23b75f35fea0"),
        ({"weights": CUSTOM_MODEL, "decoder": "greedy"}, "a9f5ebb73f95a313de84138835ae4579"),
    ],
)
def test_released_digest_is_current_or_superseded(tmp_path, monkeypatch, options, expected):
    monkeypatch.chdir(tmp_path)
    Path("words.txt").write_bytes(b"Kwikpay\n")
    Path("templates.txt").write_bytes(b"pay by {means}\nmeans: Kwikpay, card\n")
    options = RecognitionOptions(**options)
    assert (compute_superseded_fingerprint(options) or compute_fingerprint(options)) == expected


def test_naming_default_model_keeps_fingerprint_and_accepts_no_earlier_one(monkeypatch):
    monkeypatch.delattr(Checkpoint, "fetch_file")
    options = RecognitionOptions(model="nvidia/parakeet-tdt-0.6b-v3")
    assert compute_fingerprint(options) == compute_fingerprint(RecognitionOptions())
    assert compute_superseded_fingerprint(options) is None


def test_fingerprint_identifies_model_by_cache_key(monkeypatch):
    # The key of an unpinned checkpoint depends on its local path and mtime, so it is replaced.
    options = RecognitionOptions(model="other")
    default_digest = compute_fingerprint(RecognitionOptions(model="openai/whisper-small"))
    monkeypatch.setattr(Checkpoint, "cache_key", resolve_whisper_checkpoint(None).cache_key)
    assert compute_fingerprint(options) == default_digest
    monkeypatch.setattr(Checkpoint, "cache_key", "0123456789ab")
    assert compute_fingerprint(options) != default_digest


def test_fingerprint_ignores_added_field():
    @dataclass(frozen=True)
    class ExtendedOptions(RecognitionOptions):
        diarize: bool = False

    assert compute_fingerprint(ExtendedOptions()) == compute_fingerprint(RecognitionOptions())


def test_fingerprint_reports_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"missing\.txt"):
        compute_fingerprint(RecognitionOptions(hotwords=tmp_path / "missing.txt"))
