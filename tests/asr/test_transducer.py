"""The Parakeet recognizer, compared with transformers on a tiny random checkpoint."""

import json
import shutil

import jiwer
import numpy as np
import pytest
import torch
from transformers import ParakeetFeatureExtractor

import speechseq
from speechseq.asr.hotword_trie import HotwordTrie
from speechseq.asr.transducer.fallback import WhisperFallback
from speechseq.asr.transducer.search import MAX_TOKENS_PER_FRAME, Emission, TransducerSearch
from speechseq.asr.transducer.words import create_script_bias, join_words
from speechseq.audio.segmentation import Segmenter
from speechseq.errors import ModelError
from speechseq.models.parakeet.checkpoint import read_config
from speechseq.models.parakeet.features import compute_log_mel, standardize_features
from speechseq.models.parakeet.inference import ParakeetEncoder, create_decoder_session
from speechseq.runtime.cache import get_cache_directory
from speechseq.runtime.device import Device
from speechseq.runtime.hub import Checkpoint
from tests.support.audio import (
    DEMO,
    list_words,
    load_speech,
    make_noise,
    save_audio,
    to_spoken_form,
)
from tests.support.parakeet import BLANK, TOKENS, save_tiny_parakeet

STORM = DEMO / "corpus/storm.opus"
BACKENDS = pytest.mark.parametrize("torch_device", [None, "cpu"], ids=["openvino", "torch"])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    yield (path := tmp_path_factory.mktemp("parakeet"))
    for converted in get_cache_directory().glob(f"parakeet-{Checkpoint(str(path)).cache_key}-*"):
        shutil.rmtree(converted)


@pytest.fixture(scope="module", autouse=True)
def reference(directory):
    return save_tiny_parakeet(directory)


def load_part(create, directory, torch_device):
    checkpoint = Checkpoint(str(directory))
    return create(checkpoint, read_config(checkpoint), Device(1, torch_device))


def decode_with_reference(model, frames):
    """Greedy search that reruns the prediction network on the whole prefix at each step."""
    tokens, emissions, frame = [BLANK], [], 0
    while frame < len(frames):
        predicted = model.decoder(torch.tensor([tokens]))[0, -1]
        logits = model.joint(predicted, torch.tensor(frames[frame]))
        token, duration = int(logits[: BLANK + 1].argmax()), int(logits[BLANK + 1 :].argmax())
        if token != BLANK:
            tokens.append(token)
            emissions.append((token, frame, duration))
        is_stuck = sum(emission[1] == frame for emission in emissions) == MAX_TOKENS_PER_FRAME
        frame += max(duration, int(token == BLANK or is_stuck))
    return emissions


def test_features_match_transformers():
    samples = load_speech("storm")[:50_080]
    inputs = ParakeetFeatureExtractor(feature_size=128)(
        samples, sampling_rate=16_000, return_tensors="pt"
    )
    expected = inputs["input_features"][inputs["attention_mask"].bool()]
    np.testing.assert_allclose(standardize_features(compute_log_mel(samples)), expected, atol=2e-3)


@BACKENDS
def test_encoder_matches_transformers_at_any_length_in_one_batch(
    reference, directory, torch_device
):
    encoder = load_part(ParakeetEncoder, directory, torch_device)
    rng = np.random.default_rng(0)
    log_mels = [rng.standard_normal((length, 128), np.float32) for length in (32, 2048, 416)]
    for log_mel, output in zip(log_mels, encoder.encode_batch(log_mels), strict=True):
        features = torch.tensor(standardize_features(log_mel))[None]
        expected = reference.get_audio_features(features).pooler_output[0].numpy()
        error = np.square(output.projected - expected).mean() / expected.var()
        assert error < (1e-8 if torch_device else 5e-3)


@BACKENDS
def test_batched_search_matches_unbatched_reference(reference, directory, torch_device):
    step = load_part(create_decoder_session, directory, torch_device)
    rng = np.random.default_rng(0)
    chunks = [rng.standard_normal((length, 32), np.float32) for length in rng.integers(1, 50, 11)]
    search = TransducerSearch(
        step, range(5), [*TOKENS, ""], np.zeros(BLANK + 1), HotwordTrie([], None, 0, 0)
    )
    results = search.decode_chunks(chunks)
    actual = [[emission[:3] for emission in emissions] for emissions in results]
    assert actual == [decode_with_reference(reference, chunk) for chunk in chunks]
    assert len({emission[2] for emissions in actual for emission in emissions}) > 2


def test_words_take_times_and_confidence_from_spoken_tokens():
    texts = [" It", "em", " ", "4", "2", ".", " ?"]
    timing = [(2, 2, 0.5), (4, 0, 0.5), (4, 1, 1), (5, 1, 1), (6, 2, 0.8), (20, 4, 0.1), (24, 1, 1)]
    emissions = [Emission(token, *values) for token, values in enumerate(timing)]
    assert join_words(emissions, texts) == [(" Item", 2, 5, 0.25), (" 42. ?", 5, 8, 0.8)]


@pytest.mark.parametrize(
    ("languages", "expected"),
    [([], "a\u0434\u03c97"), (["pl"], "a7"), (["ru"], "a\u04347"), (["en", "el"], "a\u03c97")],
)
def test_script_bias_keeps_digits_and_requested_scripts(languages, expected):
    texts = list("a\u0434\u03c97")
    bias = create_script_bias(texts, languages)
    assert "".join(text for text, value in zip(texts, bias, strict=True) if value == 0) == expected


def test_final_sigma_is_restored():
    (word,) = join_words([Emission(0, 0, 1, 1)], [" \u03c3\u03c9\u03c3."])
    assert word.text == " \u03c3\u03c9\u03c2."


def test_transcript_is_independent_of_other_recordings(directory, monkeypatch):
    monkeypatch.setattr(WhisperFallback, "_is_suspect", lambda *_: False)
    transcriber = speechseq.Transcriber(model=directory)
    (alone,) = transcriber.transcribe(STORM)
    together = {result.path.name: result for result in transcriber.transcribe(DEMO / "corpus")}
    assert together["storm.opus"].segments == alone.segments
    words = list_words(alone)
    assert len(words) > 3
    assert all(0 <= word.start <= word.end <= alone.duration for word in words)


def test_unconfident_speech_gets_the_transcript_of_whisper(directory):
    expected = speechseq.transcribe(STORM, model="openai/whisper-small").text
    transcript = speechseq.transcribe(STORM, model=directory)
    assert jiwer.wer(to_spoken_form(expected), to_spoken_form(transcript.text)) < 0.1


def test_noise_is_not_encoded(directory, tmp_path, monkeypatch):
    monkeypatch.delattr(ParakeetEncoder, "encode_batch")
    bursts = make_noise(12, 0.2) * (np.arange(12 * 16_000) // 8000 % 2).astype(np.float32)
    path = save_audio(tmp_path / "bursts.wav", bursts)
    assert list(Segmenter(path))
    assert speechseq.transcribe(path, model=directory).segments == []


def test_hotwords_change_transcript(directory, monkeypatch):
    monkeypatch.setattr(WhisperFallback, "_is_suspect", lambda *_: False)
    texts = [
        speechseq.transcribe(STORM, model=directory, language="en", hotwords=hotwords).text
        for hotwords in (None, ["a7b7b"])
    ]
    assert ["a7b7b" in text for text in texts] == [False, True]


def test_command_labels_language_and_skips_current_output(cli, directory, tmp_path):
    arguments = "transcribe", STORM, "--model", directory, "--language", "pl", "-o", tmp_path
    cli(*arguments, "-f", "json")
    segments = json.loads((tmp_path / "storm.json").read_text("utf-8"))["segments"]
    assert {segment["language"] for segment in segments} == {"pl"}
    assert all(segment["text"].isascii() for segment in segments)
    assert "1 unchanged" in cli(*arguments, "-f", "json").stderr


@pytest.mark.parametrize("option", ["--passes=1", "--decoder=ctc", "--language=ja"])
def test_unsupported_option_is_rejected_before_loading(cli, directory, monkeypatch, option):
    monkeypatch.delattr(Checkpoint, "fetch_file")
    message = cli("transcribe", STORM, "--model", directory, option, code=2).stderr
    assert option.partition("=")[0] in message.splitlines()[-1]


def test_unsupported_architecture_is_rejected(directory, tmp_path):
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    config["encoder_config"]["num_mel_bins"] = 80
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match="num_mel_bins must be 128, got 80"):
        speechseq.Transcriber(model=tmp_path)
