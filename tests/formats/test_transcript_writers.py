"""Each transcript format, read back by an independent parser."""

import html
import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import srt
import webvtt
from speach import elan

from speechseq import Disagreement, InputError, Segment, Transcript, Word
from speechseq.errors import OptionError
from speechseq.formats.transcript.readers import read_reference_lines
from speechseq.formats.transcript.subtitle_layout import build_cues
from speechseq.formats.transcript.writers import FORMATS
from speechseq.options import SubtitleOptions
from speechseq.pipeline.transcript_import.timestamps import read_tracks
from tests.support.praat import read_textgrid
from tests.support.segments import make_timed_segment

LONG_TEXT = (
    "When the ferry had finally left the harbour, the passengers went below, and the captain "
    "told the story of the lighthouse to anyone who was willing to listen to it once more."
)
MARKUP_TEXT = '=SUM(A1), "Zoë" <b>& {\\an8} --> 好'


CALL = Transcript(
    Path("my call.wav"),
    20,
    [make_timed_segment(LONG_TEXT, 0.5), make_timed_segment(MARKUP_TEXT, 12.25, 1)],
)


def save_transcript(tmp_path, extension, transcript=CALL):
    transcript.save(tmp_path / f"a.{extension}")
    return tmp_path / f"a.{extension}"


def test_txt_labels_channels_and_json_round_trips(tmp_path):
    lines = save_transcript(tmp_path, "txt").read_text(encoding="utf-8").splitlines()
    assert lines == [f"[channel 0] {LONG_TEXT}", f"[channel 1] {MARKUP_TEXT}"]
    with_disagreement = replace(CALL, disagreements=[Disagreement(1, 2, 0, "a", "b")])
    for transcript in (CALL, with_disagreement):
        fields = json.loads(save_transcript(tmp_path, "json", transcript).read_bytes())
        assert Transcript.from_dict(fields) == transcript


@pytest.mark.parametrize(("extension", "delimiter"), [("tsv", "\t"), ("csv", ",")])
def test_tables_escape_formulas(tmp_path, extension, delimiter):
    path = save_transcript(tmp_path, extension)
    rows = np.loadtxt(path, str, None, delimiter, quotechar='"', encoding="utf-8-sig").tolist()
    assert rows == [
        ["path", "start", "end", "speaker", "language", "confidence", "text"],
        ["my call.wav", "0.500", "10.100", "channel 0", "en", "0.900", LONG_TEXT],
        ["my call.wav", "12.250", "14.050", "channel 1", "en", "0.900", f"'{MARKUP_TEXT}"],
    ]


def test_ctm_has_one_row_per_word(tmp_path):
    dtype = "U20,U1,f8,f8,U40,f8"
    rows = np.loadtxt(
        save_transcript(tmp_path, "ctm"), dtype, comments=";;", encoding="utf-8"
    ).tolist()
    assert rows == [
        ("my_call", "AB"[s.channel], w.start, 0.3, w.word, 0.9)
        for s in CALL.segments
        for w in s.words
    ]


def read_srt(path):
    cues = srt.parse(path.read_text(encoding="utf-8"))
    return [(cue.start.total_seconds(), cue.content) for cue in cues]


def read_vtt(path):
    return [
        (cue.start_in_seconds + cue.start_time.milliseconds / 1000, html.unescape(cue.text))
        for cue in webvtt.read(path)
    ]


@pytest.mark.parametrize(("extension", "read_file"), [("srt", read_srt), ("vtt", read_vtt)])
def test_subtitles_escape_markup(tmp_path, extension, read_file):
    path = save_transcript(tmp_path, extension)
    assert not any(tag in path.read_text(encoding="utf-8") for tag in ("<b>", "{\\an8}"))
    cues = [
        (start, text.replace("\u2060", "").replace("\n", " ")) for start, text in read_file(path)
    ]
    assert cues[0] == (0.5, "[channel 0] When the ferry had finally left the harbour,")
    assert cues[-1] == (12.25, f"[channel 1] {MARKUP_TEXT}")
    assert " ".join(text.removeprefix("[channel 0] ") for _, text in cues[:-1]) == LONG_TEXT


@pytest.mark.parametrize("seed", range(20))
def test_cues_respect_line_limits_keep_all_words_and_do_not_overlap(seed):
    rng, segments, start = np.random.default_rng(seed), [], 0
    for _ in range(5):
        lengths = rng.choice([1, 3, 5, 9, 14, 100], rng.integers(1, 40), p=[0.198] * 5 + [0.01])
        segment = make_timed_segment(
            " ".join("x" * n for n in lengths), start, 0, rng.choice([0.2, 0.9])
        )
        segments.append(segment if rng.random() < 0.8 else replace(segment, words=[]))
        start = round(segment.end + rng.choice([0, 3]), 3)
    transcript = Transcript(Path("a"), start, segments)
    line_length, duration_s = [(42, 7), (12, 1), (25, 2.5), (200, 60)][seed % 4]
    cues = build_cues(transcript, SubtitleOptions(line_length, duration_s))
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= line_length for cue in cues)
    multiword_cues = [cue for cue in cues if len(" ".join(cue.lines).split()) > 1]
    assert max(cue.end - cue.start for cue in multiword_cues) <= duration_s + 1e-6
    assert all(a.start < a.end <= b.start + 1e-6 for a, b in pairwise(cues))
    assert sum(line.count("x") for cue in cues for line in cue.lines) == transcript.text.count("x")
    assert {s.start for s in segments} <= {cue.start for cue in cues}


def test_save_applies_and_validates_subtitle_options(tmp_path):
    CALL.save(tmp_path / "a.srt", line_length=30, cue_duration=2)
    cues = list(srt.parse((tmp_path / "a.srt").read_text("utf-8").replace("\u2060", "")))
    assert 25 < max(len(line) for cue in cues for line in cue.content.splitlines()) <= 30
    assert max((cue.end - cue.start).total_seconds() for cue in cues) <= 2
    with pytest.raises(OptionError, match="--cue-duration must be from 1 to 60, got nan"):
        CALL.save(tmp_path / "a.srt", cue_duration=float("nan"))


def test_changed_subtitle_options_are_applied_without_recognition(workspace, cli, decoded):
    arguments = "transcribe", "corpus/storm.opus", "-o", "out", "-f", "json,vtt"
    cli(*arguments)
    original = (path := workspace / "out/storm.vtt").read_bytes()
    cli(*arguments, "--line-length", "12")
    assert max(len(line) for cue in webvtt.read(path) for line in cue.lines) <= 12
    modification_time = path.stat().st_mtime_ns
    cli(*arguments, "--line-length", "12")
    assert path.stat().st_mtime_ns == modification_time
    cli(*arguments)
    assert (path.read_bytes(), decoded) == (original, ["storm"])
    assert "from 12 to 200, got 3" in cli(*arguments, "--line-length", "3", code=2).stderr


def read_eaf(path):
    return {
        tier.ID: [
            (annotation.from_ts.sec, annotation.to_ts.sec, annotation.text) for annotation in tier
        ]
        for tier in elan.read_eaf(path)
    }


@pytest.mark.parametrize(
    ("extension", "read_file"), [("TextGrid", read_textgrid), ("eaf", read_eaf)]
)
def test_tiers_round_trip_and_resolve_overlaps(tmp_path, extension, read_file):
    expected = {}
    for s in CALL.segments:
        expected[f"channel {s.channel}"] = [(s.start, s.end, s.text)]
        expected[f"channel {s.channel} words"] = [(w.start, w.end, w.word) for w in s.words]
    assert read_file(save_transcript(tmp_path, extension)) == expected
    words = [Word("a", 1, 2, 1), Word("b\x01", 2, 2, 0), Word("c", 1.5, 3, 1)]
    overlapping = Transcript(Path("a.wav"), 2.5, [Segment(1, 3, 0, "en", "a b c", words)])
    intervals = read_file(save_transcript(tmp_path, extension, overlapping))["channel 0 words"]
    assert [(start, end) for start, end, _ in intervals] == [(1, 2), (2, 3)]
    assert sorted(" ".join(text for *_, text in intervals).split()) == ["a", "b", "c"]
    empty = read_file(save_transcript(tmp_path, extension, replace(CALL, segments=[])))
    assert empty == {"channel 0": [], "channel 0 words": []}


def test_write_stage_supports_all_formats_and_prints_one_header(workspace, cli):
    cli("run", "scan", "queries", "segment", "recognize", "save", "m.jsonl")
    cli("run", "load", "m.jsonl", "write", "-o", "out", "-f", ",".join(FORMATS))
    for extension in ("txt", "json", "tsv", "csv", "srt", "vtt", "ctm", "TextGrid", "eaf"):
        assert "village" in (workspace / f"out/village.{extension}").read_text("utf-8").lower()
    assert len(cli("run", "load", "m.jsonl", "write", "-f", "tsv").stdout.splitlines()) == 4
    assert "add -o DIR" in cli("run", "load", "m.jsonl", "write", "-f", "srt", code=2).stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.vtt",
            "WEBVTT\n\nintro\n00:01.000 --> 00:02.000\nIt was\n1984\n\nNOTE mine\n\n"
            "last\n00:03.000 --> 00:04.000\n[channel 1] Room\n12\n",
        ),
        (
            "a.srt",
            "1\n00:00:01,000 --> 00:00:02,000\nIt was\n1984\n\n"
            "2\n00:00:03,000 --> 00:00:04,000\n\n[channel\xa01] Room\n12\n",
        ),
    ],
)
def test_subtitle_reader_keeps_numeric_text_and_skips_metadata(tmp_path, name, text):
    (path := tmp_path / name).write_text(text, "utf-8")
    assert read_reference_lines(path) == [("It was 1984", None), ("Room 12", None)]
    (cues,) = read_tracks(path, path, [], [])
    assert [(c.start, c.channel, c.text) for c in cues] == [
        (1, 0, "It was\n1984"),
        (3, 1, "Room\n12"),
    ]


@pytest.mark.parametrize(
    ("corrupt_text", "cause"),
    [
        (lambda text: text.replace('"channel": 1', '"channel": 1e999'), "is not a JSON transcript"),
        (lambda text: text.replace("12.25", "NaN"), "is not a number"),
        (lambda text: text * 2, "holds 2 transcripts"),
        (lambda text: "[" * 10**5, "is not a JSON transcript"),
        (lambda text: "\0".join(text), "is not UTF-8"),
    ],
)
def test_invalid_json_transcript_reports_cause(tmp_path, corrupt_text, cause):
    path = save_transcript(tmp_path, "json")
    path.write_text(corrupt_text(path.read_text("utf-8")), "utf-8")
    for read_file in (read_reference_lines, lambda path: read_tracks(path, path, [], [])):
        with pytest.raises(InputError, match=cause):
            read_file(path)
