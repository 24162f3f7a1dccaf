"""Reading subtitles and tiers, and preserving non-speech lines and speakers in alignment."""

from dataclasses import replace
from pathlib import Path

import pytest

from speechseq import InputError, Transcript
from speechseq.core.transcript import ReferenceLine
from speechseq.formats.transcript.readers import read_reference_lines
from speechseq.formats.transcript.subtitle_reader import read_subtitles
from speechseq.formats.transcript.writers import render_transcript
from speechseq.pipeline.transcript_import.timestamps import read_tracks
from speechseq.text.alignment.aligner import align_text
from tests.support.segments import make_timed_segment

RECOGNIZED = Transcript(
    Path("a.wav"),
    20,
    [make_timed_segment("the ferry left", 1), make_timed_segment("we waved goodbye", 4)],
)
SPEAKERS = ["=Ana <de> Souza & Co", "Dr. Bartholomew Featherstonehaugh-Cholmondeley III"]
ROLLING = """WEBVTT
Kind: captions

00:01.000 --> 00:02.000 align:start position:0%
{blank}
no<00:01.500><c> way</c>

00:02.000 --> 00:02.010
no way
{blank}

00:02.010 --> 00:03.000
no way
no<00:02.500><c> way</c>

00:03.000 --> 00:03.010
no way
{blank}

00:03.010 --> 00:04.000
no way
home
"""


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text, encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return write_text


def read_cues(path):
    return [(cue.start, cue.end, cue.text) for cue in read_subtitles(path)]


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (
            "<c.a>The fer</c><00:01.200>ry <00:00:02.000><i>left</i>",
            [("The", 1, 1.2), ("ferry", 1, 2), ("left", 2, 3)],
        ),
        ("<ruby>港<rt>みなと</rt></ruby><00:02.000>です", [("港", 1, 2), ("です", 2, 3)]),
    ],
)
def test_vtt_timestamps_give_word_times(write_file, payload, expected):
    path = write_file("a.vtt", f"WEBVTT\n\n00:01.000 --> 00:03.000\n{payload}\n")
    ((cue,),) = read_tracks(path, path, [], [])
    assert [(word.word, word.start, word.end) for word in cue.words] == expected


@pytest.mark.parametrize("blank", [" ", ""])
def test_rolling_captions_give_each_spoken_line_once(write_file, blank):
    path = write_file("a.vtt", ROLLING.format(blank=blank))
    assert read_cues(path) == [(1, 2, "no way"), (2.01, 3, "no way"), (3.01, 4, "home")]


def test_repeated_cues_are_kept(write_file):
    texts = ["No.", "No.", "Go\nNo.", "No.\nStay", "Bye"]
    cues = [f"{n}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{t}\n" for n, t in enumerate(texts, 1)]
    assert [text for *_, text in read_cues(write_file("a.srt", "\n".join(cues)))] == texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.vtt", "WEBVTT\n\n0:0:1.0 --> 0:0:2.5\ncafé\n\n0:3.0 --> 0:4.0\nthé\n"),
        ("a.vtt", "\nWEBVTT\n00:01,000 --> 00:02,500\ncafé\n \nid\n00:00:03 --> 00:00:04\nthé"),
        ("a.vtt", "1\n00:01.000 --> 00:02.500\ncafé\n\nSTYLE\na\n\n00:03.000 --> 00:04.000\nthé"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,500\ncafé\n2\n00:00:03 --> 00:00:04\nthé"),
        ("a.srt", "Title\n\n00:01,000-->00:02,500\ncafé\n\n00:00:03.0 --> 00:00:03.0 X1:4\nthé"),
        ("a.srt", "WEBVTT\n\n00:01.000 --> 00:02.500\ncafé\n\nid\n00:03.000 --> 00:04.000\nthé"),
    ],
)
def test_lenient_layouts_give_same_cues(write_file, name, text, encoding):
    assert read_cues(write_file(name, text, encoding)) == [(1, 2.5, "café"), (3, 4, "thé")]


@pytest.mark.parametrize("name", ["a.srt", "a.vtt"])
@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ('{\\an8}<I>so</I> <font color="#f00">ta</font><b>ll</b> &amp; <s>x</s>', "so tall & x"),
        ("<inaudible> <i think> <Twi word> {sighs} 1 < 2", None),
        ("open 09:00:00.00 to 17:30:00.00\n12", None),
    ],
)
def test_only_styling_tags_are_removed(write_file, name, payload, expected):
    path = write_file(name, f"1\n00:00:01,000 --> 00:00:02,000\n{payload}\n")
    assert read_cues(path) == [(1, 2, expected or payload)]


@pytest.mark.parametrize(
    ("name", "rest", "message"),
    [
        ("a.srt", "\n2\n00:00:0x,000 --> 00:00:04,000\nlost\n", "line 5 does not start a cue"),
        ("a.vtt", "\nlost\n", "line 5 does not start a cue"),
        ("a.srt", "00:00:03,000 --> 00:00:04,000\nlost\n", "the cue at 00:00:03.000 needs"),
    ],
)
def test_malformed_cue_is_reported(write_file, name, rest, message):
    with pytest.raises(InputError, match=message):
        read_subtitles(write_file(name, f"1\n00:00:01,000 --> 00:00:02,000\nkept\n{rest}"))


def test_cue_is_split_by_voice_and_import_keeps_speakers(write_file):
    payload = "<v.loud Ana>The ferry left.</v>\n<v Bo &amp; Cy>We waved\ngoodbye."
    path = write_file("a.vtt", f"WEBVTT\n\n00:01.000 --> 00:06.000\n{payload}\n")
    for recognized in ([], RECOGNIZED.segments):
        (track,) = read_tracks(path, path, [], recognized)
        assert [(s.speaker, s.text.split()[-1]) for s in track] == [
            ("Ana", "left."),
            ("Bo & Cy", "goodbye."),
        ]


@pytest.mark.parametrize("pause_s", [0, 2])
@pytest.mark.parametrize("extension", ["txt", "srt", "vtt", "json"])
def test_align_keeps_lines_without_words(tmp_path, extension, pause_s):
    lines = ["[Music]", "The ferry left.", "[Horn]", "Ana:", "We waved goodbye.", "[Applause]"]
    segments = [
        make_timed_segment("the ferry left", pause_s),
        make_timed_segment("we waved goodbye", 0.9 + 2 * pause_s),
    ]
    aligned = align_text(lines, Transcript(Path("a.wav"), 1.8 + 3 * pause_s, segments))
    aligned.save(path := tmp_path / f"a.{extension}")
    assert [line.text for line in read_reference_lines(path)] == lines


def align_speakers(second_channel=0):
    first, second = RECOGNIZED.segments
    lines = map(ReferenceLine, ["The ferry left.", "We waved goodbye."], SPEAKERS, strict=True)
    segments = [first, replace(second, channel=second_channel)]
    return align_text(list(lines), replace(RECOGNIZED, segments=segments))


@pytest.mark.parametrize("channel", [0, 1])
@pytest.mark.parametrize("extension", ["vtt", "json", "eaf", "TextGrid"])
def test_speakers_and_channels_round_trip(tmp_path, extension, channel):
    align_speakers(channel).save(path := tmp_path / f"a.{extension}")
    tracks = read_tracks(path, Path("a.wav"), [], [])
    actual = {(s.speaker, s.channel) for track in tracks for s in track}
    assert actual == {(SPEAKERS[0], 0), (SPEAKERS[1], channel)}


def test_text_formats_name_speakers():
    aligned = align_speakers()
    assert (
        render_transcript(aligned, "txt").decode().startswith(f"[{SPEAKERS[0]}] The ferry left.\n")
    )
    assert f"[{SPEAKERS[1]}] We" in render_transcript(aligned, "srt").decode()
    assert f"\t'{SPEAKERS[0]}\t" in render_transcript(aligned, "tsv").decode()
    assert "speaker" not in RECOGNIZED.to_dict()["segments"][0]


def test_import_skips_and_reports_empty_intervals(write_file):
    header = '"ooTextFile"\n"TextGrid"\n0\n2\n<exists>\n1\n"IntervalTier"\n"notes"\n0\n2\n2\n'
    path = write_file("a.TextGrid", f'{header}0\n2\n"ferry"\n2\n2\n"left"\n')
    warnings = []
    (track,) = read_tracks(path, path.with_suffix(".wav"), [], [], on_warning=warnings.append)
    assert [(s.start, s.end, s.text) for s in track] == [(0, 2, "ferry")]
    assert "no length: 1, such as 'left' at 2 s" in warnings[0].cause


@pytest.mark.parametrize("cue_index", [0, 1])
@pytest.mark.parametrize(
    ("old", "new"), [("-->", "->"), ("-->", "\u2013>"), ("7\n", "7.\n"), ("7\n", "\ufeff7\n")]
)
def test_retyped_cue_header_gives_same_cues(tmp_path, cue_index, old, new):
    cues = [f"7\n00:00:0{n},000 --> 00:00:0{n},500\nword{n}\n\n" for n in range(3)]
    cues[cue_index] = cues[cue_index].replace(old, new)
    (path := tmp_path / "a.srt").write_text("".join(cues), "utf-8")
    actual = [(segment.start, segment.text) for segment in read_subtitles(path)]
    assert actual == [(0, "word0"), (1, "word1"), (2, "word2")]


def test_negative_start_is_clamped(tmp_path):
    (path := tmp_path / "a.srt").write_text("1\n-00:00:00,400 --> 00:00:02,000\nearly\n")
    assert [(segment.start, segment.end) for segment in read_subtitles(path)] == [(0, 2)]


@pytest.mark.parametrize(("cue_index", "line_number"), [(0, 2), (1, 6)])
def test_timing_line_without_arrow_is_rejected(tmp_path, cue_index, line_number):
    cues = [f"{n}\n00:00:0{n},000 --> 00:00:0{n},500\nword\n\n" for n in range(3)]
    cues[cue_index] = cues[cue_index].replace("-->", "to")
    (path := tmp_path / "a.srt").write_text("".join(cues))
    with pytest.raises(InputError, match=f"line {line_number} does not start a cue"):
        read_subtitles(path)


def test_single_repeated_line_is_kept(tmp_path):
    text = "WEBVTT\n\n00:00.000 --> 00:01.000\nWait!\n\n00:01.000 --> 00:02.000\nWait!\nPlease.\n"
    (path := tmp_path / "a.vtt").write_text(text)
    assert [segment.text for segment in read_subtitles(path)] == ["Wait!", "Wait!\nPlease."]
