"""`index --transcripts`: which transcript files are imported for a recording."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import speechseq
from speechseq.text.alignment.validation import is_plausible_transcript
from tests.support.segments import make_word_segments
from tests.support.stages import RECOGNIZED_TEXT, create_stubbed_recording

CATALOG_RECORD = "Accession 1988/17. Donor: Mrs Pemberton. Box 4."
CUE = "1\n00:00:02,000 --> 00:00:04,000\nzentrivo\n"


@pytest.fixture
def recognized_names(workspace, monkeypatch):
    return create_stubbed_recording(monkeypatch)


def is_searchable(phrase):
    return bool(speechseq.Index().search_text(phrase, by_sound=False))


def edit_transcript(path):
    Path(path).write_text(Path(path).read_text().replace("keeper", "zentrivo"))


def test_correction_survives_rename_and_later_outputs(recognized_names, cli):
    def transcribe_and_index(*options):
        cli("transcribe", "tapes", "-o", "out", "-f", "srt", *options)
        return cli("index", "tapes", "--transcripts", "out").stderr

    transcribe_and_index()
    edit_transcript("out/box/t.srt")
    transcribe_and_index("-f", "srt,vtt")
    assert is_searchable("zentrivo")
    Path("tapes/box").rename("tapes/smith")
    transcribe_and_index()
    assert "zentrivo" in Path("out/smith/t.srt").read_text()
    assert len(recognized_names) == 2
    shutil.rmtree("out")
    assert "keeps your earlier transcript" in transcribe_and_index("-f", "json")
    assert is_searchable("zentrivo")


@pytest.mark.parametrize("formats", ["srt,txt", "txt,srt"])
def test_corrected_plain_text_needs_recognized_timestamps(recognized_names, cli, formats):
    cli("transcribe", "tapes", "-o", "out", "-f", formats)
    cli("index", "tapes", "--transcripts", "out", "--transcribe")
    assert (is_searchable("keeper"), len(recognized_names)) == (True, 1)
    edit_transcript("out/box/t.txt")
    assert "has no timestamps" in cli("index", "tapes", "--transcripts", "out", code=1).stderr
    assert is_searchable("keeper")
    for _ in range(2):
        cli("index", "tapes", "--transcripts", "out", "--transcribe")
    assert (is_searchable("zentrivo"), len(recognized_names)) == (True, 2)


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("t.txt", CATALOG_RECORD, 0),
        ("t.json", '{"box": 4}', 0),
        ("t.srt", "", 0),
        ("t.eaf", "<", 1),
    ],
)
def test_unusable_file_does_not_block_other_transcripts(recognized_names, cli, name, text, code):
    Path("tapes/box", name).write_text(text)
    for _ in range(2):
        stderr = cli("index", "tapes", "--transcripts", "tapes", "--transcribe", code=code).stderr
        assert stderr.count(f"{name}: ") == 1
    assert (is_searchable("keeper"), is_searchable("Pemberton"), len(recognized_names)) == (
        True,
        False,
        1,
    )
    Path("tapes/box/t.en.srt").write_text(CUE)
    cli("index", "tapes", "--transcripts", "tapes", code=code)
    assert is_searchable("zentrivo")


@pytest.mark.parametrize(
    ("text", "repeat_count", "confidence", "expected"),
    [
        (CATALOG_RECORD, 1, 0.9, False),
        (CATALOG_RECORD, 20, 0.4, False),
        ("The storm game in the morning, and a keeper lights the lamps.", 1, 0.9, True),
        ("The storm came early in the morning.", 20, 0.9, True),
        (CATALOG_RECORD, 1, 0.2, False),
        ("ŋaya wuru kaninja palaŋu yirra mungka wati", 1, 0.4, False),
        ("Опись фонда, коробка четыре, передано в архив", 1, 0.9, False),
        ("ze stoom keim eli in ze moning end ze kipa lit ze lemp", 1, 0.2, True),
        ("зе сторм кейм ерли ин зе морнинг энд зе кипер лит зе ламп", 1, 0.9, True),
    ],
)
def test_agreement_depends_on_similarity_not_confidence(text, repeat_count, confidence, expected):
    segments = [
        replace(segment, words=[replace(segment.words[0], confidence=confidence)])
        for segment in make_word_segments(f"{RECOGNIZED_TEXT} " * repeat_count)
    ]
    assert is_plausible_transcript([text], segments) == expected


def test_ambiguous_subtitles_are_not_imported(recognized_names, cli):
    for name, source in [("t.ogg", "garden"), ("u.opus", "letter"), ("u.en.opus", "school")]:
        shutil.copyfile(f"corpus/{source}.opus", f"tapes/box/{name}")
    for name in ("t.srt", "u.en.srt"):
        Path("tapes/box", name).write_text(CUE)
    stderr = cli("index", "tapes", "--transcripts", "tapes").stderr
    assert stderr.count("t.srt: several recordings have this name") == 1
    hits = speechseq.Index().search_text("zentrivo", by_sound=False)
    assert [hit.path.name for hit in hits] == ["u.en.opus"]
    assert "words     1 of 4 files" in cli("info").stdout
    assert "No words yet for 3 recordings" in cli("search", "--text", "storm").stderr
    assert "No words" not in cli("search", "--text", "storm", "--in", "u.en.opus").stderr


def test_unreadable_transcript_gives_one_error(workspace):
    (workspace / "corpus/storm.TextGrid").write_text("not a TextGrid")
    report = speechseq.Index().add("corpus/storm.opus", transcripts="corpus")
    assert [error.path.name for error in report.failures] == ["storm.TextGrid"]
