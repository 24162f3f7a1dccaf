"""`transcribe`, end to end, through the command and the Python API."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import speechseq
from speechseq.evaluation.transcription import compute_english_metrics
from speechseq.formats.datasets import read_labels
from tests.support.audio import DEMO, LIGHTHOUSE, load_speech, save_audio, to_spoken_form

STORM = DEMO / "corpus/storm.opus"


@pytest.mark.parametrize(
    ("decoder", "max_word_error_rate"), [("hybrid", 0.08), ("ctc", 0.1), ("greedy", 0.3)]
)
def test_decoder_transcribes_demo_with_valid_timestamps(decoder, max_word_error_rate):
    labels = read_labels(DEMO / "text.tsv")[:3]
    transcripts = [speechseq.transcribe(label.path, decoder=decoder) for label in labels]
    assert compute_english_metrics(labels, transcripts).word_error_rate <= max_word_error_rate
    for transcript in transcripts:
        words = [word for segment in transcript.segments for word in segment.words]
        assert all(0.4 < word.start < word.end < transcript.duration - 0.4 for word in words)
        assert all(previous.end <= following.start for previous, following in pairwise(words))
        assert 0.7 < np.mean([word.confidence for word in words]) < 1


def test_search_and_transcription_agree_on_word_boundaries(demo_index):
    hit = next(hit for hit in demo_index.search(LIGHTHOUSE) if hit.path.stem == "harbour")
    segments = speechseq.transcribe(hit.path).segments
    (word,) = (word for segment in segments for word in segment.words if word.word == "lighthouse")
    assert (word.start, word.end) == pytest.approx((hit.start, hit.end), abs=0.1)


def test_outputs_mirror_input_tree_despite_corrupt_file(workspace, cli):
    word = load_speech("village", "queries")
    save_audio("in/a/b.wav", word)
    save_audio("in/a/b.flac", word, "flac")
    save_audio("in/c.d.WAV", word)
    (workspace / "in/a/broken.mp3").write_text("<html>")
    (workspace / "in/notes.txt").write_text("not a recording")
    (workspace / "in/._c.wav").write_text("nor this")
    result = cli("transcribe", "in", "-o", "out", "-f", "txt,json", code=1)
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("error")]
    assert "in/a/broken.mp3: not an audio" in line
    output_names = {path.relative_to("out").as_posix() for path in Path("out").rglob("[!.]*.*")}
    assert output_names == {
        f"{name}.{extension}"
        for name in ("a/b.wav", "a/b.flac", "c.d")
        for extension in ("txt", "json")
    }
    transcript = json.loads((workspace / "out/c.d.json").read_text())
    assert list(transcript) == ["path", "duration", "segments"]
    assert list(transcript["segments"][0]) == [
        "start",
        "end",
        "channel",
        "language",
        "text",
        "words",
        "language_confidence",
    ]
    assert list(transcript["segments"][0]["words"][0]) == ["word", "start", "end", "confidence"]
    assert to_spoken_form((workspace / "out/c.d.txt").read_text()) == "village"


def test_only_unedited_output_of_same_recording_is_replaced(workspace, cli):
    output = workspace / "out/a.txt"
    shutil.copyfile("queries/village.opus", "a.opus")
    cli("transcribe", "a.opus", "-o", "out")
    shutil.copyfile("queries/umbrella.opus", "a.opus")
    cli("transcribe", "a.opus", "-o", "out")
    assert to_spoken_form(output.read_text()) == "umbrella"
    shutil.copyfile("queries/village.opus", "corpus/a.opus")
    cli("transcribe", "corpus/a.opus", "-o", "out", code=1)
    assert to_spoken_form(output.read_text()) == "umbrella"
    output.write_text("corrected")
    assert "1 with your own files" in cli("transcribe", "a.opus", "-o", "out").stderr
    assert output.read_text() == "corrected"
    cli("transcribe", "a.opus", "-o", "out", "--overwrite")
    assert to_spoken_form(output.read_text()) == "umbrella"


def test_truncated_file_is_partly_transcribed_and_reported(tmp_path, cli):
    path = save_audio(tmp_path / "a.flac", load_speech("storm"), "flac")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    result = cli("transcribe", path, code=1)
    assert "early in the morning" in result.stdout
    assert "damaged at" in result.stderr
    with pytest.warns(UserWarning, match="damaged at"):
        assert "morning" in speechseq.transcribe(path).text


def test_api_saves_transcript_and_rejects_invalid_arguments(tmp_path):
    transcript = speechseq.transcribe(DEMO / "queries/village.opus")
    transcript.save(tmp_path / "a.TXT")
    assert to_spoken_form((tmp_path / "a.TXT").read_text()) == "village"
    with pytest.raises(speechseq.InputError, match="extension"):
        transcript.save(tmp_path / "a.docx")
    with pytest.raises(speechseq.InputError, match="no such file"):
        speechseq.transcribe(tmp_path / "missing.wav")
    with pytest.raises(ValueError, match="decoder must be"):
        speechseq.transcribe(STORM, decoder="best")
