"""Queries from ELAN and Praat files, and exported hits as independent programs read them."""

import csv
import difflib
import io
import json
import re
import wave
from base64 import b64decode
from pathlib import Path

import av
import numpy as np
import pytest
from speach import elan

import speechseq
from speechseq.formats.annotations.loader import open_document
from speechseq.search.export.annotations import save_labels
from tests.support.audio import (
    DEMO,
    LIGHTHOUSE,
    LIGHTHOUSE_RECORDINGS,
    find_matching_recordings,
    load_speech,
    make_noise,
    save_audio,
    stack_channels,
)
from tests.support.elan import EAF
from tests.support.praat import quote_string, read_textgrid, run_praat


@pytest.fixture
def run_search(workspace, demo_index, cli):
    Path("notes.eaf").write_text(EAF, "utf-8")
    return lambda *arguments, code=0: cli("search", *arguments, "-i", demo_index.folder, code=code)


def test_combined_examples_outscore_single_poor_example(demo_index, tmp_path, cli):
    example = speechseq.Example(DEMO / "corpus/storm.opus", at=(4.5, 5.2))
    single_scores, combined_scores = (
        {hit.path.stem: hit.score for hit in reversed(demo_index.search(query))}
        for query in (LIGHTHOUSE, [LIGHTHOUSE, example])
    )
    assert all(combined_scores[name] > single_scores[name] for name in LIGHTHOUSE_RECORDINGS)
    assert find_matching_recordings(demo_index, [LIGHTHOUSE, example]) == LIGHTHOUSE_RECORDINGS
    duplicate_hit = demo_index.search([LIGHTHOUSE, LIGHTHOUSE], top=1)[0]
    assert duplicate_hit.score == pytest.approx(max(single_scores.values()), abs=1e-4)
    clips = LIGHTHOUSE, save_audio(tmp_path / "silent.wav", make_noise(1)), "--together"
    result = cli("search", *clips, "-i", demo_index.folder, "-f", "json", "--top", "3")
    assert len(result.stdout.splitlines()) == 3
    assert "silent.wav: holds no speech" in result.stderr


def test_dependent_and_unaligned_annotation_times_are_interpolated(run_search):
    tiers = open_document(Path("notes.eaf")).tiers
    assert [a[:2] for a in tiers["halves"]] == [(2800, 3850), (3850, 4900)]
    assert tiers["gloss"] == [(3500, 4200, "=phàre <b>")]


def test_tier_queries_find_moved_recording(run_search):
    run_search("notes.eaf", "--tier", "GLOSS", "--all", "-o", "hits.csv")
    rows = list(csv.DictReader(io.StringIO(Path("hits.csv").read_text("utf-8-sig"))))
    assert {Path(row["path"]).stem for row in rows} == LIGHTHOUSE_RECORDINGS
    assert (rows[0]["query"], float(rows[0]["start"])) == (
        "'=phàre <b>",
        pytest.approx(4.5, abs=0.1),
    )
    stdout = run_search("notes.eaf", "--tier", "words", "--label", "Until", "-f", "json").stdout
    assert {json.loads(line)["query"] for line in stdout.splitlines()} == {"until"}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (EAF, [], "'speech', 'halves', 'words', 'gloss'"),
        (EAF, ["--tier", "words", "--label", "x"], "has no label 'x'"),
        (EAF.replace("storm", "lost"), ["--tier", "gloss"], "--media"),
        (EAF[:900], [], "is not an ELAN file"),
    ],
)
def test_file_without_queries_reports_cause(run_search, content, options, cause):
    Path("notes.eaf").write_text(content, "utf-8")
    assert cause in run_search("notes.eaf", *options, code=1).stderr


def test_elan_export_applies_time_origin_and_only_inserts(run_search):
    for _ in range(2):
        run_search("notes.eaf", LIGHTHOUSE, "--tier", "gloss", "--all", "-o", "notes.eaf")
    after = re.sub(r'(?<=AnnotationId">)\d+', "9", Path("notes.eaf").read_text("utf-8"))
    changes = difflib.SequenceMatcher(None, *(re.split("(?=<)", x) for x in (EAF, after)), False)
    assert {tag for tag, *_ in changes.get_opcodes()} == {"equal", "insert"}
    added = [tier for tier in elan.read_eaf("notes.eaf") if tier.ID.startswith("hits")]
    assert [len(tier) for tier in added] == [1, 1]  # the two hits overlap
    assert [tier[0].from_ts.sec for tier in added] == pytest.approx([3.5, 3.5], abs=0.1)
    assert "does not match" in run_search(LIGHTHOUSE, "-f", "tsv", "-o", "notes.eaf", code=2).stderr


@pytest.mark.parametrize("save_command", ["Save as text file", "Save as short text file"])
def test_utf16_textgrid_supplies_queries_and_accepts_hits(run_search, save_command):
    path = Path("storm.TextGrid")
    run_praat(
        'Create TextGrid: 0, 7.4, "wörds bell", "bell"',
        "Insert boundary: 1, 4.5",
        "Insert boundary: 1, 5.2",
        'Set interval text: 1, 2, "ŋá ""x"""',
        'Insert point: 2, 1.0, "ding"',
        f"{save_command}: {quote_string(path.absolute())}",
    )
    before = path.read_text("utf-16")
    for _ in range(2):
        run_search(path, "--all", "-o", path)
    assert before.split("bell")[1] in path.read_text("utf-16")
    tiers = read_textgrid(path)
    assert (len(tiers), tiers["wörds"]) == (3, [(4.5, 5.2, 'ŋá "x"')])
    ((start, _, text),) = tiers["hits on channel 0"]
    assert (start, text[:8]) == (pytest.approx(4.5, abs=0.1), 'ŋá "x" (')


@pytest.mark.parametrize("save_command", ["Save as text file", "Save as short text file"])
@pytest.mark.parametrize("start_s", [-1, 5e-5])
def test_textgrid_reader_accepts_unusual_times_and_labels(tmp_path, save_command, start_s):
    path, label = tmp_path / "a.TextGrid", 'item [2]:\n "3" ! 4'
    run_praat(
        f'Create TextGrid: {start_s}, 2, "a", ""',
        f"Set interval text: 1, 1, {quote_string(label)}",
        f"{save_command}: {quote_string(path)}",
    )
    assert open_document(path).tiers == {"a": [(round(start_s * 1000), 2000, label)]}


def test_export_preserves_unrelated_and_read_only_files(run_search):
    Path("out").mkdir()
    linked = save_audio("elsewhere/storm.opus", make_noise(1), container="wav").absolute().as_uri()
    contents = {
        "storm.eaf": EAF.replace("file:///C:/Old%20laptop/storm.opus", linked),
        "storm.labels.txt": "My notes",
        "letter.eaf": EAF.replace("storm", "letter"),
    }
    for name, content in contents.items():
        Path("out", name).write_text(content, "utf-8")
    Path("out/letter.eaf").chmod(0o444)
    for name in ("eaf", "audacity"):
        run_search(LIGHTHOUSE, "--top", "3", "-f", name, "-o", "out", code=1)
    assert {name: Path("out", name).read_text("utf-8") for name in contents} == contents


def test_export_writes_separate_files_per_recording(run_search, demo_index):
    best_hit = demo_index.search(LIGHTHOUSE)[0]
    Path("out").mkdir()
    Path(f"out/{best_hit.path.stem}.labels.txt").write_text("1\t2\tmine")
    for name in ("eaf", "TextGrid", "audacity", "audacity", "clips"):
        run_search(LIGHTHOUSE, "--top", "3", "-f", name, "-o", "out")
    assert len(list(Path("out").iterdir())) == 12
    stem, text = f"out/{best_hit.path.stem}", f"lighthouse ({best_hit.score:.2f})"
    assert read_textgrid(f"{stem}.TextGrid")["hits on channel 0"] == [
        (best_hit.start, best_hit.end, text)
    ]
    ((annotation,),) = elan.read_eaf(f"{stem}.eaf")
    assert (annotation.from_ts.sec, annotation.to_ts.sec, annotation.text) == (
        best_hit.start,
        best_hit.end,
        text,
    )
    expected = f"1\t2\tmine\n{best_hit.start:.3f}\t{best_hit.end:.3f}\t{text}\n"
    assert Path(f"{stem}.labels.txt").read_text() == expected
    (clip,) = Path("out").glob(f"{best_hit.path.stem} *.wav")
    with wave.open(str(clip)) as file:
        assert file.getnframes() / 16_000 == pytest.approx(best_hit.end - best_hit.start + 0.2)
    assert find_matching_recordings(demo_index, clip) == LIGHTHOUSE_RECORDINGS
    assert "3 recordings" in run_search(LIGHTHOUSE, "--top", "3", "-o", "new.eaf", code=2).stderr


def test_html_report_embeds_audio_and_escapes_text(run_search):
    run_search("notes.eaf", "--tier", "gloss", "--all", "-o", "hits.html")
    page = Path("hits.html").read_text("utf-8")
    assert "<h2>=phàre &lt;b&gt;</h2>" in page
    sources = re.findall(r'src="([^"]*)"', page)
    assert len(sources) == 3
    for source in sources:
        with av.open(io.BytesIO(b64decode(source.removeprefix("data:audio/mpeg;base64,")))) as file:
            samples = np.hstack([frame.to_ndarray()[0] for frame in file.decode()])
        assert 2 < len(samples) / 16_000 < 2.6
        assert samples.std() > 0.03


@pytest.mark.parametrize("times", ["1.250000\t2.000000", "\ufeff1,250000\t2,000000"])
def test_label_resaved_by_audacity_is_not_duplicated(tmp_path, times):
    (path := tmp_path / "a.txt").write_text(saved := f"{times}\tword (0.70)\n", "utf-8")
    save_labels(path, [("word", speechseq.Hit(Path(), 0, 1.25, end, 0.7)) for end in (2, 20)])
    assert path.read_text("utf-8") == saved + "1.250\t20.000\tword (0.70)\n"


def test_clips_and_report_of_downmixed_index_are_downmixed(workspace, cli):
    save_audio("call.wav", stack_channels(make_noise(1), load_speech("storm")))
    speechseq.Index("mixed", threads=1).add("call.wav", channels="mix")
    for output in (["-f", "clips", "-o", "out"], ["-o", "hits.html"]):
        cli("search", LIGHTHOUSE, "-i", "mixed", "--top", "1", *output)
    (source,) = re.findall(r'base64,([^"]*)"', Path("hits.html").read_text("utf-8"))
    for content in (next(Path("out").iterdir()).read_bytes(), b64decode(source)):
        with av.open(io.BytesIO(content)) as file:
            samples = np.hstack([frame.to_ndarray()[0] for frame in file.decode()])
        assert np.count_nonzero(samples) > len(samples) / 2
