"""End-to-end transcription with the default model and with whisper-small."""

import json
import shutil
from dataclasses import replace
from itertools import pairwise

import jiwer
import numpy as np
import pytest
import torch

import speechseq
from speechseq.asr import model_selection
from speechseq.asr.transducer import decoding, refinement
from speechseq.asr.transducer.fallback import LazyWhisper
from speechseq.asr.transducer.language_id import TextLanguageIdentifier
from speechseq.asr.transducer.search import TransducerSearch
from speechseq.asr.transducer.words import join_words
from speechseq.asr.whisper.beam_search import JointBeamSearch
from speechseq.core.timing import SAMPLE_RATE
from speechseq.formats.datasets import read_labels
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.runtime.device import Device
from speechseq.runtime.hub import Checkpoint
from speechseq.training.data import augmentation
from tests.support.audio import (
    DEMO,
    SPEECH_DIRECTORY,
    list_words,
    load_speech,
    make_noise,
    save_audio,
    stack_channels,
    to_spoken_form,
)

TEXTS = {label.path.stem: label.text for label in read_labels(DEMO / "text.tsv")}
WHISPER = "openai/whisper-small"
STORM = DEMO / "corpus/storm.opus"
CODE_SWITCHED_SAMPLES = np.r_[
    load_speech("storm"), load_speech("spanish", SPEECH_DIRECTORY), load_speech("market")
]


@pytest.fixture(scope="module")
def whisper():
    return speechseq.Transcriber(model=WHISPER)


@pytest.fixture(params=["default", "whisper"])
def transcribe(request):
    """A function from a path to its transcript, for each of the two models."""
    if request.param == "default":
        return speechseq.transcribe
    transcriber = request.getfixturevalue("whisper")
    return lambda path, **options: next(transcriber.transcribe(path, **options))


def test_concatenated_speakers_are_transcribed_with_case_and_punctuation(tmp_path, transcribe):
    gains = [1, 0.05, 1, 0.2, 1, 1]
    samples = np.concatenate([load_speech(name) * x for name, x in zip(TEXTS, gains, strict=True)])
    transcript = transcribe(save_audio(tmp_path / "a.wav", samples))
    assert to_spoken_form(transcript.text) == to_spoken_form(" ".join(TEXTS.values()))
    assert len(transcript.segments) == 12
    assert all(s.text[0].isupper() and s.text.endswith(".") for s in transcript.segments)
    assert {segment.language for segment in transcript.segments} == {"en"}
    words = list_words(transcript)
    assert all(a.start < a.end <= b.start for a, b in pairwise(words))
    assert transcript.confidence > 0.9
    hybrid = transcribe(tmp_path / "a.wav", decoder="hybrid")
    for name in ("morning", "village"):
        joint_spans, hybrid_spans = (
            [(w.start, w.end) for w in list_words(t) if to_spoken_form(w.word) == name]
            for t in (transcript, hybrid)
        )
        np.testing.assert_allclose(joint_spans, hybrid_spans, atol=0.1)


def test_numbers_are_digits_with_timestamps_of_spoken_form(transcribe):
    path = SPEECH_DIRECTORY / "numbers.opus"
    words = {word.word.strip(",."): word for word in list_words(transcribe(path))}
    hybrid_words = {word.word: word for word in list_words(transcribe(path, decoder="hybrid"))}
    assert words["1984"].start == pytest.approx(hybrid_words["nineteen"].start, abs=0.1)
    assert words["1984"].end - words["1984"].start > 0.8
    assert words["$25"].end == pytest.approx(hybrid_words["dollars"].end, abs=0.1)


@pytest.mark.parametrize("decoder", [None, "hybrid"])
def test_silence_tones_noise_and_music_give_no_words(tmp_path, transcribe, decoder):
    rng, time_s = np.random.default_rng(0), np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    ringtone = 0.2 * (np.sin(2 * np.pi * 440 * time_s) + np.sin(2 * np.pi * 480 * time_s))
    music = 0.1 * augmentation.generate_music(10 * SAMPLE_RATE, rng)
    clips = [
        make_noise(2),
        ringtone,
        make_noise(2),
        make_noise(3, 0.1),
        make_noise(1),
        ringtone[:1600],
        make_noise(2),
        music,
    ]
    assert not transcribe(save_audio(tmp_path / "a.wav", np.r_[*clips]), decoder=decoder).text
    padded_path = save_audio(
        tmp_path / "b.wav", np.r_[music, load_speech("storm"), ringtone, music]
    )
    actual = to_spoken_form(transcribe(padded_path, decoder=decoder).text)
    assert actual.replace(" ", "") == to_spoken_form(TEXTS["storm"]).replace(" ", "")


@pytest.mark.parametrize("name", ["storm", "spanish"])
def test_speech_that_whisper_deleted_is_decoded_again(monkeypatch, whisper, name):
    path = STORM if name == "storm" else SPEECH_DIRECTORY / "spanish.opus"
    expected_text, decode, calls = next(whisper.transcribe(path)).text, JointBeamSearch.decode, []

    def decode_first_sentence(search, tasks):
        calls.append(tasks)
        sequences = decode(search, tasks)
        if len(calls) > 1:
            return sequences
        truncated = []
        for tokens in sequences:
            period_index = [search.tokenizer.decode_token(t.token_id) for t in tokens].index(".")
            truncated.append((*tokens[: period_index + 1], tokens[-1]))
        return truncated

    monkeypatch.setattr(JointBeamSearch, "decode", decode_first_sentence)
    actual_words = to_spoken_form(next(whisper.transcribe(path)).text).split()
    assert len(calls) > 1
    assert len(actual_words) == pytest.approx(len(to_spoken_form(expected_text).split()), abs=2)
    assert actual_words[-1] == to_spoken_form(expected_text).split()[-1]


@pytest.mark.parametrize("options", [{}, {"model": WHISPER}], ids=["default", "whisper"])
def test_language_switch_is_detected_and_translated(tmp_path, options):
    path = save_audio(tmp_path / "a.wav", CODE_SWITCHED_SAMPLES)
    start = len(load_speech("storm")) / SAMPLE_RATE
    end = start + len(load_speech("spanish", SPEECH_DIRECTORY)) / SAMPLE_RATE
    original = speechseq.transcribe(path, **options)
    translated = speechseq.transcribe(path, translate=True, **options)
    for transcript, expected in ((original, "hermana"), (translated, "sister")):
        spanish = [s for s in transcript.segments if start < s.start < s.end < end]
        english = [s for s in transcript.segments if s not in spanish]
        assert {s.language for s in spanish} == {"es"}
        assert expected in " ".join(s.text for s in spanish)
        assert to_spoken_form(" ".join(s.text for s in english)) == to_spoken_form(
            f"{TEXTS['storm']} {TEXTS['market']}"
        )
        assert spanish[0].start == pytest.approx(start + 0.6, abs=0.3)
        assert spanish[-1].end == pytest.approx(end - 0.3, abs=0.3 if spanish[-1].words else 0.8)
        assert all(bool(s.words) == (transcript is original) for s in spanish)


def test_summary_reports_uncertain_language_and_suggests_search(tmp_path, cli):
    save_audio(tmp_path / "backwards.wav", load_speech("school")[::-1])
    save_audio(tmp_path / "b.wav", load_speech("storm"))
    summary = cli("transcribe", tmp_path).stderr.partition("Transcribed 2")[2]
    assert "search by example" in summary
    assert "Low confidence" in summary
    assert summary.count("backwards.wav") == 2
    assert "b.wav" not in summary


@pytest.mark.parametrize("crosstalk_gain", [0, 0.25])
def test_each_call_channel_is_transcribed_once_with_its_label(tmp_path, cli, crosstalk_gain):
    rng, first, second = np.random.default_rng(0), load_speech("market"), load_speech("storm")
    channels = stack_channels(
        np.r_[first, make_noise(5), load_speech("letter")], np.r_[make_noise(6), second]
    )
    crosstalk = np.stack(
        [augmentation.add_reverberation(np.roll(channel, 80), rng) for channel in channels[::-1]]
    )
    call = save_audio(
        tmp_path / "call.wav",
        channels + crosstalk_gain * crosstalk + make_noise(len(crosstalk[0]) / SAMPLE_RATE, 1e-4),
    )
    lines = cli("transcribe", call).stdout.splitlines()
    for channel, text in enumerate([f"{TEXTS['market']} {TEXTS['letter']}", TEXTS["storm"]]):
        label = f"[channel {channel}] "
        channel_text = " ".join(
            line.removeprefix(label) for line in lines if line.startswith(label)
        )
        assert to_spoken_form(channel_text) == to_spoken_form(text)


def test_transcript_is_independent_of_batching():
    transcripts = speechseq.Transcriber(threads=1).transcribe(DEMO / "corpus")
    assert speechseq.transcribe(STORM) in list(transcripts)


def test_speech_without_words_is_reported(cli, monkeypatch):
    decode = JointBeamSearch.decode
    monkeypatch.setattr(JointBeamSearch, "decode", lambda *args: [t[-1:] for t in decode(*args)])
    result = cli("transcribe", STORM, "--model", WHISPER, "--device", "cpu")
    assert not result.stdout.strip()
    assert "Speech got no words" in result.stderr


def test_pass_1_supplies_words_that_transducer_omits(monkeypatch):
    monkeypatch.setattr(TransducerSearch, "decode_chunks", lambda _, rows: [() for _ in rows])
    monkeypatch.delattr(LazyWhisper, "recognize_frames")
    transcript = speechseq.transcribe(STORM)
    assert jiwer.wer(to_spoken_form(TEXTS["storm"]), to_spoken_form(transcript.text)) < 0.15
    assert transcript.text.startswith("The storm")
    assert {segment.language for segment in transcript.segments} == {"en"}


def test_pass_1_supplies_discarded_sentence_between_others(monkeypatch, tmp_path):
    def discard_second(identifier, *arguments):
        sentences, context = label_sentences(identifier, *arguments)
        return [sentences[0], replace(sentences[1], words=[]), *sentences[2:]], context

    path = save_audio(tmp_path / "two.wav", np.r_[load_speech("storm"), load_speech("market")])
    expected = speechseq.transcribe(path).text
    label_sentences = TextLanguageIdentifier.label_sentences
    monkeypatch.setattr(TextLanguageIdentifier, "label_sentences", discard_second)
    monkeypatch.setattr(refinement, "MIN_INSERTION_CONFIDENCE", 1)
    monkeypatch.delattr(LazyWhisper, "recognize_frames")
    actual = speechseq.transcribe(path).text
    assert jiwer.wer(to_spoken_form(expected), to_spoken_form(actual)) < 0.1


def test_chunk_without_words_is_decoded_again_in_halves(monkeypatch):
    decode, calls = TransducerSearch.decode_chunks, []

    def fail_once(search, rows):
        calls.append(len(rows))
        return decode(search, rows) if len(calls) > 1 else [() for _ in rows]

    expected = speechseq.transcribe(STORM).text
    monkeypatch.setattr(TransducerSearch, "decode_chunks", fail_once)
    assert to_spoken_form(speechseq.transcribe(STORM).text) == to_spoken_form(expected)
    assert calls[:2] == [1, 2]


def test_accurate_mode_corrects_uncertain_word_with_second_model(monkeypatch):
    def corrupt_words(*arguments):
        words = join_words(*arguments)
        return [w._replace(text=" 9", confidence=0.4) if w.text == " rain" else w for w in words]

    monkeypatch.setattr(decoding, "join_words", corrupt_words)
    assert "the 9 had" in speechseq.transcribe(STORM).text
    monkeypatch.setattr(model_selection, "WHISPER_TURBO", Checkpoint(WHISPER))  # a smaller model
    transcript = speechseq.transcribe(STORM, accurate=True)
    assert to_spoken_form(transcript.text) == to_spoken_form(TEXTS["storm"])


def test_short_answer_between_silences_is_kept_at_its_time(tmp_path):
    samples = np.r_[make_noise(8), load_speech("village", "queries"), make_noise(8)]
    (word,) = list_words(speechseq.transcribe(save_audio(tmp_path / "a.wav", samples)))
    assert to_spoken_form(word.word) == "village"
    assert 8 <= word.start < word.end <= len(samples) / SAMPLE_RATE - 8


@pytest.mark.parametrize("precision", [torch.float32, torch.float16])
def test_torch_backend_matches_openvino_backend(monkeypatch, whisper, precision):
    monkeypatch.setattr("speechseq.runtime.torch_session.get_float_dtype", lambda _: precision)
    expected = list_words(next(whisper.transcribe(STORM)))
    monkeypatch.setattr(Device, "from_name", lambda _, threads: Device(threads, "cpu"))
    actual = list_words(speechseq.transcribe(STORM, model=WHISPER, device="cuda"))
    assert [word.word for word in actual] == [word.word for word in expected]
    np.testing.assert_allclose([w.end for w in actual], [w.end for w in expected], atol=0.07)


def test_other_checkpoint_decodes_without_acoustic_model_and_warns(tmp_path, cli, monkeypatch):
    expected = list_words(speechseq.transcribe(STORM))
    monkeypatch.setenv("SPEECHSEQ_CACHE", str(tmp_path / "cache"))
    for name in ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors"):
        shutil.copyfile(Checkpoint("openai/whisper-base").fetch_file(name), tmp_path / name)
    result = cli("transcribe", STORM, "--model", tmp_path, "-f", "json")
    assert "has no acoustic model" in result.stderr
    words = [w for s in json.loads(result.stdout)["segments"] for w in s["words"]]
    assert to_spoken_form(" ".join(word["word"] for word in words)) == to_spoken_form(
        TEXTS["storm"]
    )
    errors = [
        abs(word["start"] - aligned.start) for word, aligned in zip(words, expected, strict=True)
    ]
    assert np.median(errors) < 0.1
    rejected = cli("transcribe", STORM, "--model", tmp_path, "--passes", "1", code=2)
    assert "has no acoustic model" in rejected.stderr


def test_local_whisper_small_directory_supports_acoustic_model(tmp_path, monkeypatch):
    directory = WhisperCheckpoint().checkpoint.fetch_file().parent
    monkeypatch.setenv("SPEECHSEQ_CACHE", str(tmp_path))
    assert WhisperCheckpoint(directory).supports_acoustic_model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--language klingon", "has no language 'klingon'"),
        ("--passes 1 --language es", "needs --passes 2"),
        ("--passes 1 --translate", "needs --passes 2"),
        ("--decoder ctc --accurate", "needs --passes 2"),
        ("--decoder ctc --passes 2", "goes with --passes 1"),
    ],
)
def test_incompatible_options_are_rejected(cli, arguments, message):
    assert message in cli("transcribe", STORM, *arguments.split(), code=2).stderr


def test_cuda_device_without_gpu_is_reported(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "finds no CUDA GPU" in cli("transcribe", STORM, "--device", "cuda", code=1).stderr
