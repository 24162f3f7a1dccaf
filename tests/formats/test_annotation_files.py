"""Links, encodings and edge cases of ELAN and Praat files. No test here needs a model."""

import errno
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from speechseq import Hit, InputError, Segment, Transcript, Word
from speechseq.api.queries import QueryOptions
from speechseq.filesystem.scanning import find_recordings
from speechseq.formats.annotations.linked_media import find_media
from speechseq.formats.annotations.loader import open_document
from speechseq.formats.annotations.media_urls import build_media_attributes, parse_media_url
from speechseq.formats.annotations.writers import build_eaf, build_textgrid
from speechseq.pipeline.output.directory import OutputDirectory
from speechseq.pipeline.output.policy import OutputPolicy
from speechseq.pipeline.output.relinking import link_by_file_name
from speechseq.pipeline.output.sinks import TranscriptStdoutSink
from speechseq.search.export.annotations import save_labels, save_tiers
from tests.support.praat import quote_string, run_praat


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (directory := tmp_path / "marit").mkdir()
    monkeypatch.chdir(directory)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(directory))
    monkeypatch.setenv("LOGNAME", "marit")
    return directory


def create_recording(name):
    (path := Path(name).absolute()).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(name))
    return path


def create_transcript(recording, text="word"):
    return Transcript(recording, 3, [Segment(1, 2, 0, "en", text, [Word(text, 1, 2, 1)])])


def create_hits(recording, label="word"):
    return [(label, Hit(recording, 0, 1, 2, 0.5))]


def read_link(path):
    return ElementTree.parse(path).find("HEADER/MEDIA_DESCRIPTOR").attrib


def update_outputs(directory, format_name="eaf"):
    """Write to `out` as `transcribe` does. Return the number of recordings that were updated."""
    outputs = OutputDirectory(Path("out"), [format_name], OutputPolicy("transcribe"))
    recordings = find_recordings([Path(directory)], pytest.fail)
    plans = outputs.plan_outputs(dict.fromkeys(recordings, "job"))
    assert not any(plan.errors for plan in plans)
    outdated = [plan.recording.with_digest() for plan in plans if plan.needs_update]
    for recording in outdated:
        outputs.write_result(recording, create_transcript(recording.path), "job", None)
    return len(outdated)


def test_link_is_relative_and_not_percent_encoded():
    recording = create_recording("My Tapes/é 50%20#1.wav")
    create_transcript(recording).save("out/a.eaf")
    expected = "../My Tapes/é 50%20#1.wav"
    assert read_link("out/a.eaf") == {
        "MEDIA_URL": expected,
        "RELATIVE_MEDIA_URL": expected,
        "MIME_TYPE": "audio/x-wav",
    }
    assert list(find_media(open_document(Path("out/a.eaf")), [])) == [(recording, 0)]


def test_link_outside_home_is_also_absolute(tmp_path):
    recording = tmp_path / "corpus one/a.wav"
    link = build_media_attributes(recording, Path())
    assert link["MEDIA_URL"] == f"file:///{recording.as_posix().lstrip('/')}"
    assert link["RELATIVE_MEDIA_URL"] == "../corpus one/a.wav"


@pytest.mark.parametrize("name", ["a.wav", "/home/other/a.wav", "/media/marit/disk/a.wav"])
def test_link_never_names_a_user(tmp_path, name):
    link = build_media_attributes(Path(name), tmp_path / "shared")
    assert link["MEDIA_URL"] == link["RELATIVE_MEDIA_URL"] == "./a.wav"


def test_standard_output_and_export_name_no_home(capsys):
    (recording,) = find_recordings([create_recording("tapes/a.wav")], pytest.fail)
    output = TranscriptStdoutSink(["eaf"], has_headings=False)
    output.write_result(recording, create_transcript(recording.path), "", None)
    text = capsys.readouterr().out
    assert "marit" not in text
    assert 'RELATIVE_MEDIA_URL="./tapes/a.wav"' in text
    assert link_by_file_name(text.encode()).decode() == text.replace("./tapes/", "./")


@pytest.mark.parametrize(
    ("extensions", "expected"),
    [
        ("WAV", "audio/x-wav"),
        ("mp3 flac opus m4a", "audio/*"),
        ("mp4", "video/mp4"),
        ("mkv", "video/*"),
    ],
)
def test_mime_type_is_known_to_elan(extensions, expected):
    links = (build_media_attributes(Path(f"a.{name}"), None) for name in extensions.split())
    assert {link["MIME_TYPE"] for link in links} == {expected}


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "scanned", "output", "expected"),
    [
        ("tapes", "archive", "archive", "out/a.eaf", "../archive/a.wav"),
        ("tapes/a.wav", "tapes/b.wav", "tapes", "out/b.eaf", "../tapes/b.wav"),
        ("tapes", "tapes", ".", "out/tapes/a.eaf", "../../tapes/a.wav"),
    ],
)
def test_link_follows_moved_recording(old, new, scanned, output, expected, is_edited):
    create_recording("tapes/a.wav")
    assert update_outputs("tapes") == 1
    if is_edited:
        path = Path("out/a.eaf")
        path.write_bytes(path.read_bytes().replace(b">word<", b">corrected<"))
    Path(old).rename(new)
    update_outputs(scanned)
    assert read_link(output)["RELATIVE_MEDIA_URL"] == expected
    assert (b">corrected<" in Path(output).read_bytes()) == is_edited
    assert update_outputs(scanned) == 0


def test_ctm_names_differ_between_directories():
    for name in ("tapes/a/x.wav", "tapes/b/x.wav", "tapes/y z.wav"):
        create_recording(name)
    update_outputs("tapes/a", "ctm")
    assert Path("out/x.ctm").read_text().split()[0] == "x"
    update_outputs("tapes", "ctm")
    names = [Path(f"out/{name}.ctm").read_text().split()[0] for name in ("a/x", "b/x", "y z")]
    assert names == ["a/x", "b/x", "y_z"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("file://server/share/a.wav", "//server/share/a.wav"),
        ("file:////server/share/a.wav", "//server/share/a.wav"),
        ("file://localhost/data/a.wav", "/data/a.wav"),
        ("file:///data/a.wav", "/data/a.wav"),
        ("file:///C:\\data\\a.wav", "C:/data/a.wav"),
        ("file:/../a.wav", "../a.wav"),
    ],
)
def test_media_url_forms(url, expected):
    assert parse_media_url(url)[0] == expected


def test_network_link_finds_recording_under_mount_point():
    indexed = [create_recording(f"mount/{name}/x.wav") for name in "ab"]
    content = build_eaf({}, Path("x.wav")).replace("./x.wav", "file://server/share/b/x.wav", 1)
    document = open_document(Path("notes.eaf"), content.encode())
    assert list(find_media(document, indexed)) == [(indexed[1], 0)]


@pytest.mark.parametrize("character", ["\ufffe", "\uffff", "\udc80", "\x00", "\x0b"])
def test_forbidden_characters_leave_xml_well_formed(character):
    recording, path = create_recording("a\ufffe.wav"), Path("a.eaf")
    create_transcript(recording, f"x{character}y").save(path)
    for _ in range(2):
        save_tiers(path, create_hits(recording, f"x{character}y"), 3)
    expected = "x y" if character < " " else "x\ufffdy"
    texts = [a.text for tier in open_document(path).tiers.values() for a in tier]
    assert texts == [expected, expected, f"{expected} (0.50)"]


@pytest.mark.parametrize(
    ("previous_ids", "expected"),
    [("---", "xyz"), ("z-y", "yzx"), ("-?-", "xyz"), ("-xx", "xyz"), ("zxy", "xyz")],
)
def test_every_sibling_annotation_is_read(previous_ids, expected):
    children = "".join(
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{name}" ANNOTATION_REF="PARENT" '
        + ("" if previous == "-" else f'PREVIOUS_ANNOTATION="{previous}"')
        + f"><ANNOTATION_VALUE>{name}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        for name, previous in zip("xyz", previous_ids, strict=True)
    )
    text = build_eaf({"phrase": [(0, 300, "all")]}, Path("a.wav"))
    parent_id = ElementTree.fromstring(text).find(".//ALIGNABLE_ANNOTATION").get("ANNOTATION_ID")
    tier = f'<TIER TIER_ID="w" PARENT_REF="phrase">{children.replace("PARENT", parent_id)}</TIER>'
    document = open_document(Path("a.eaf"), text.replace("</TIER>", f"</TIER>{tier}").encode())
    assert document.tiers["w"] == [(100 * n, 100 * n + 100, x) for n, x in enumerate(expected)]


def test_trigraphs_are_read_as_praat_converts_them():
    label, path = r"\ng\as\:f \e' 5\% \bsng C:\new", Path("a.TextGrid").absolute()
    expected = run_praat(
        'Create TextGrid: 0, 1, "w", ""',
        f"Set interval text: 1, 1, {quote_string(label)}",
        f"Save as text file: {quote_string(path)}",
        f"writeInfo: backslashTrigraphsToUnicode$({quote_string(label)})",
    )
    assert expected.startswith("ŋ")
    assert open_document(path).tiers["w"][0].text == expected.rstrip("\n")


@pytest.mark.parametrize("label", ["café", "ŋa", r"a\ng", "好"])
def test_latin1_textgrid_accepts_hits_without_loss(label):
    original = build_textgrid({"w": [(0, 3000, "Müller")]}, 0, 3).encode("latin-1")
    (path := Path("a.TextGrid")).write_bytes(original)
    for _ in range(2):
        save_tiers(path, create_hits(Path("a.wav"), label), 3)
    texts = [a.text for tier in open_document(path).tiers.values() for a in tier if a.text]
    assert texts == ["Müller", f"{label} (0.50)"]
    assert (original.split(b"item [1]")[1] in path.read_bytes()) == (label != "好")


def test_empty_interval_is_reported_and_other_queries_remain():
    create_recording("a.wav")
    (path := Path("a.TextGrid")).write_text(
        '"ooTextFile" "TextGrid" 0 2 <exists> 1 "IntervalTier" "w" 0 2 2 1 1 "lost" 1 2 "kept"'
    )
    errors = []
    queries = QueryOptions().collect_queries([path], list, errors.append)
    assert [query.name for query in queries] == ["kept"]
    (error,) = errors
    assert "'lost' at 1 s" in error.cause


def inject_stat_error(monkeypatch, path, call_index):
    """Make one `os.stat` of `path` fail."""
    original_stat, calls = os.stat, []

    def fail_stat_once(target, **options):
        if str(target).endswith(path.name):
            calls.append(target)
            if len(calls) == call_index + 1:
                raise OSError(errno.EIO, "Input/output error")
        return original_stat(target, **options)

    monkeypatch.setattr(os, "stat", fail_stat_once)


@pytest.mark.parametrize("call_index", range(4))
@pytest.mark.parametrize("name", ["a.eaf", "a.TextGrid", "a.labels.txt"])
def test_failed_stat_never_replaces_annotations(monkeypatch, name, call_index):
    recording, path = create_recording("a.wav"), Path(name)
    save = save_labels if name.endswith("txt") else lambda *arguments: save_tiers(*arguments, 3)
    save(path, create_hits(recording, "mine"))
    original = path.read_bytes()
    inject_stat_error(monkeypatch, path, call_index)
    with pytest.raises((OSError, InputError), match="nput/output error"):
        save(path, create_hits(recording, "new"))
    assert path.read_bytes() == original


def test_failed_stat_does_not_select_another_recording(monkeypatch):
    linked, other = create_recording("one/a.wav"), create_recording("two/a.wav")
    create_transcript(linked).save("a.eaf")
    inject_stat_error(monkeypatch, linked, 0)
    with pytest.raises(InputError, match="input/output error"):
        list(find_media(open_document(Path("a.eaf")), [other]))
