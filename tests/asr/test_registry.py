"""Recognizer selection, option validation, and adding a recognizer."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import speechseq
from speechseq.asr import registry
from speechseq.asr.base import FeatureExtractor, Recognizer, RecognizerInfo
from speechseq.asr.fingerprint import compute_fingerprint
from speechseq.asr.model_selection import resolve_model
from speechseq.asr.options import RecognitionOptions
from speechseq.asr.postprocessing import TimedWord, build_segments
from speechseq.core.timing import SAMPLE_RATE
from speechseq.errors import OptionError
from speechseq.models.checkpoint import ACOUSTIC_WEIGHTS, FASTCONFORMER_ACOUSTIC_WEIGHTS
from speechseq.models.whisper.features import compute_log_mel
from tests.support.audio import load_speech, make_noise, save_audio

CUSTOM_MODEL = Path(__file__).parents[1] / "releases/0.3.0/models/recognizer.safetensors"


class ToyRecognizer(Recognizer):
    """Has a FastConformer's input, and emits one word for each chunk: its frame count."""

    info = RecognizerInfo(
        name="toy",
        frame_shift_s=0.08,
        max_chunk_duration_s=2.0,
        features=FeatureExtractor(128, compute_log_mel),
        options=frozenset({"--model", "--hotwords"}),
        languages=("fi",),
    )

    def __init__(self, options, threads):
        self.prefix = "+".join(options.hotwords or [])

    @classmethod
    def is_selected(cls, options):
        return options.model == "toy"

    @classmethod
    def get_info(cls, options):
        return cls.info

    @classmethod
    def get_fingerprint_fields(cls, options):
        return {"model": "toy-1"}

    def recognize_chunks(self, chunks, threads):
        for chunk in chunks:
            if chunk is None:
                yield []
                continue
            assert chunk.compute_features(self.info.features).shape == (8 * chunk.frame_count, 128)
            word = TimedWord(f" {self.prefix}{chunk.frame_count}", 0, chunk.frame_count, 0.9)
            yield build_segments([word], chunk, pause_s=1.0, language="fi")


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """Three seconds of silence and then speech, with the toy recognizer registered."""
    monkeypatch.setattr(registry, "RECOGNIZERS", [ToyRecognizer, *registry.RECOGNIZERS])
    return save_audio(tmp_path / "speech.wav", np.r_[make_noise(3), load_speech("storm")])


def test_registered_recognizer_transcribes_at_its_frame_shift(recording, cli, tmp_path):
    cli("transcribe", recording, "--model", "toy", "-o", tmp_path / "output", "-f", "json")
    segments = json.loads((tmp_path / "output/speech.json").read_bytes())["segments"]
    words = [word for segment in segments for word in segment["words"]]
    assert {segment["language"] for segment in segments} == {"fi"}
    assert len(words) >= 3
    assert max(int(word["word"]) for word in words) <= 25
    assert words[0]["end"] - words[0]["start"] == pytest.approx(0.08 * int(words[0]["word"]))
    assert words[0]["start"] == pytest.approx(3, abs=0.6)
    assert words[-1]["end"] == pytest.approx(3 + len(load_speech("storm")) / SAMPLE_RATE, abs=0.6)
    assert compute_fingerprint(RecognitionOptions(model="toy")) != compute_fingerprint(
        RecognitionOptions()
    )


def test_registered_recognizer_rejects_undeclared_options(recording, cli):
    result = cli("transcribe", recording, "--model", "toy", "--translate", code=2)
    assert "toy does not support --translate" in result.stderr
    with pytest.raises(OptionError, match="toy has no language 'en'"):
        speechseq.Transcriber(model="toy", language="en")
    with pytest.raises(OptionError, match="toy has no choice of decoder"):
        speechseq.transcribe(recording, model="toy", decoder="ctc")


def test_recognizer_receives_template_values_as_hotwords(recording, cli, tmp_path):
    templates = tmp_path / "templates.txt"
    templates.write_text("pay by {means}\nmeans: Kwikpay, card\n")
    result = cli("transcribe", recording, "--model", "toy", "--hotwords", templates)
    assert "Kwikpay+card" in result.stdout
    assert "Kwikpay+card" in speechseq.transcribe(recording, model="toy", hotwords=templates).text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "TransducerRecognizer"),
        ({"passes": 2, "decoder": "hybrid", "lexicon": "words.txt"}, "TransducerRecognizer"),
        ({"language": "de,ja", "accurate": True}, "TransducerRecognizer"),
        ({"language": "en,de", "translate": True}, "TransducerRecognizer"),
        ({"weights": FASTCONFORMER_ACOUSTIC_WEIGHTS}, "TransducerRecognizer"),
        ({"passes": 1}, "ParakeetHybridRecognizer"),
        ({"decoder": "ctc"}, "ParakeetHybridRecognizer"),
        ({"lexicon": "words.txt"}, "ParakeetHybridRecognizer"),
        ({"language": "ja"}, "JointRecognizer"),
        ({"language": "de", "translate": True}, "JointRecognizer"),
        ({"model": "openai/whisper-small"}, "JointRecognizer"),
        ({"weights": ACOUSTIC_WEIGHTS}, "JointRecognizer"),
        ({"weights": ACOUSTIC_WEIGHTS, "passes": 1}, "HybridRecognizer"),
        ({"weights": CUSTOM_MODEL, "decoder": "greedy"}, "CustomRecognizer"),
    ],
)
def test_options_select_recognizer(options, expected):
    assert registry.select_recognizer(RecognitionOptions(**options)).__name__ == expected


def test_accurate_selects_turbo_except_for_translation():
    options = RecognitionOptions(language="ja", accurate=True)
    assert resolve_model(options).model == "openai/whisper-large-v3-turbo"
    assert resolve_model(replace(options, translate=True)).model is None


@pytest.mark.parametrize(
    "option", ["--passes 2", "--accurate", "--decoder hybrid", "--model x", "--language fi"]
)
def test_custom_recognizer_rejects_option_before_indexing(recording, cli, tmp_path, option):
    arguments = ["-i", tmp_path / "index", "--transcribe", "--weights", CUSTOM_MODEL]
    result = cli("index", recording, *arguments, *option.split(), code=2)
    assert CUSTOM_MODEL.name in result.stderr
    assert option.split()[0] in result.stderr.splitlines()[-1]
    assert not (tmp_path / "index").exists()


def test_fingerprint_imports_no_inference_library():
    program = (
        "import sys;"
        "from speechseq.asr.fingerprint import RecognitionOptions, compute_fingerprint;"
        "compute_fingerprint(RecognitionOptions());"
        "print(sorted({'numba', 'openvino', 'torch'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
