"""Query-by-example search, through the Python API and the `search` command."""

import csv
import json
from itertools import combinations

import numpy as np
import pytest

import speechseq
from speechseq.core.timing import SAMPLE_RATE
from speechseq.embedding.frame_codec import FrameCodec
from tests.support.audio import (
    DEMO,
    DEMO_NAMES,
    LIGHTHOUSE,
    LIGHTHOUSE_RECORDINGS,
    find_matching_recordings,
    load_speech,
    make_noise,
    save_audio,
    stack_channels,
)


def get_good_hit_stems(hits):
    return {hit.path.stem for hit in hits if hit.is_good}


def test_search_finds_all_occurrences_across_speakers(demo_index):
    hits = demo_index.search(LIGHTHOUSE)
    assert len(hits) == 10
    assert hits[0].is_good
    assert (
        {hit.path.stem for hit in hits[:3]}
        == find_matching_recordings(demo_index)
        == LIGHTHOUSE_RECORDINGS
    )
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_hits_do_not_overlap(demo_index):
    for a, b in combinations(demo_index.search(LIGHTHOUSE, top=100), 2):
        overlap_s = min(a.end, b.end) - max(a.start, b.start)
        assert a.path != b.path or overlap_s <= 0.31 * min(a.end - a.start, b.end - b.start)


def test_absent_word_has_no_good_match(demo_index, cli):
    query = DEMO / "queries/umbrella.opus"
    assert demo_index.search(query, top=None) == []
    assert "no good match" in cli("search", query, "-i", demo_index.folder).stdout
    assert "no good match" in cli("search", query, "-i", demo_index.folder, "-f", "tsv").stderr


def test_query_ignores_surrounding_silence_and_click(demo_index, tmp_path):
    memo = np.concatenate([make_noise(4), load_speech("lighthouse", "queries"), make_noise(6)])
    memo += make_noise(len(memo) / SAMPLE_RATE, 0.002)
    memo[8000:8200] += make_noise(200 / SAMPLE_RATE, 0.4)
    hits = demo_index.search(save_audio(tmp_path / "memo.m4a", memo, "aac", 44_100), top=3)
    assert hits[0].is_good
    assert {hit.path.stem for hit in hits} == LIGHTHOUSE_RECORDINGS
    for hit in hits:
        expected = next(other for other in demo_index.search(LIGHTHOUSE) if other.path == hit.path)
        assert (hit.start, hit.end) == pytest.approx((expected.start, expected.end), abs=0.1)


def test_span_query_ranks_its_source_first(demo_index):
    source_hit = demo_index.search(LIGHTHOUSE)[0]
    hits = demo_index.search(source_hit.path, at=(source_hit.start, source_hit.end))
    assert hits[0].path == source_hit.path
    assert (hits[0].start, hits[0].end) == pytest.approx(
        (source_hit.start, source_hit.end), abs=0.05
    )
    assert get_good_hit_stems(hits) == LIGHTHOUSE_RECORDINGS


def test_long_query_matches_across_pauses_and_segment_boundaries(tmp_path):
    parts = [load_speech(name) for name in DEMO_NAMES]
    index = speechseq.Index(tmp_path / "index")
    index.add(save_audio(tmp_path / "talk.wav", np.concatenate(parts)))
    phrase = np.concatenate(parts[3:5])[: 12 * SAMPLE_RATE]
    (hit,) = index.search(save_audio(tmp_path / "phrase.mp3", phrase, "libmp3lame"), top=None)
    start_s = sum(map(len, parts[:3])) / SAMPLE_RATE
    assert (hit.start, hit.end) == pytest.approx((start_s + 0.6, start_s + 12), abs=0.5)


def test_hit_has_channel_and_presentation_time(demo_index, tmp_path):
    call = stack_channels(load_speech("market"), load_speech("storm"))
    index = speechseq.Index(tmp_path / "index")
    index.add(save_audio(tmp_path / "call.mka", call, "flac", jump=(0.3, 100)))
    (hit,) = index.search(LIGHTHOUSE, top=None)
    expected = next(hit for hit in demo_index.search(LIGHTHOUSE) if hit.path.stem == "storm")
    assert hit.channel == 1
    assert (hit.start, hit.end) == pytest.approx(
        (expected.start + 100, expected.end + 100), abs=0.1
    )


def test_index_of_one_short_file_is_searchable(tmp_path):
    index = speechseq.Index(tmp_path / "index")
    index.add(LIGHTHOUSE)
    assert get_good_hit_stems(index.search(LIGHTHOUSE)) == {"lighthouse"}
    assert get_good_hit_stems(index.search(DEMO / "corpus/garden.opus")) == set()


def test_index_without_speech_has_no_hits(tmp_path):
    index = speechseq.Index(tmp_path / "index")
    silence = save_audio(tmp_path / "silence.wav", make_noise(3))
    click = save_audio(tmp_path / "click.wav", make_noise(0.01, 0.1))
    assert index.add(silence, click).n_done == 2
    assert index.search(LIGHTHOUSE) == []


def test_tsv_and_json_have_the_documented_columns(workspace, cli):
    (workspace / "corpus/storm.opus").rename(workspace / "=storm.opus")
    cli("index", "corpus", "=storm.opus")
    cli("search", "queries", "--top", "3", "-o", "hits.tsv")
    with (workspace / "hits.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert list(rows[0]) == ["query", "path", "channel", "start", "end", "score"]
    assert len(rows) == 9
    assert {row["path"] for row in rows[:3]} == {
        "corpus/harbour.opus",
        "corpus/letter.opus",
        "./=storm.opus",
    }
    lines = cli("search", "queries", "--top", "3", "-f", "json").stdout.splitlines()
    assert [{key: str(value) for key, value in json.loads(line).items()} for line in lines] == rows


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        (make_noise(2), ["--at", "0-61"], "at most 60 s long, got 61 s"),
        (make_noise(70), [], "--at"),
        (make_noise(2), ["--at", "0:05-0:06"], "ends before 5 s"),
        (make_noise(2), ["--channel", "1"], "has no channel 1"),
    ],
)
def test_invalid_query_reports_path_and_cause(demo_index, tmp_path, cli, samples, options, cause):
    result = cli(
        "search", save_audio(tmp_path / "q.wav", samples), "-i", demo_index.folder, *options, code=1
    )
    assert "q.wav" in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--at", "3-2"],
        ["--at", "soon"],
        ["--all", "--top", "3"],
        ["--min-score", "nan"],
        ["--top", "0"],
        ["--top", "100001"],
        ["-o", "talk.wav"],
    ],
)
def test_invalid_options_exit_with_code_2(demo_index, workspace, cli, options):
    assert "Error" in cli("search", LIGHTHOUSE, "-i", demo_index.folder, *options, code=2).stderr


@pytest.mark.parametrize("samples", [make_noise(2), make_noise(2, 0.01), make_noise(0.01, 0.1)])
def test_query_without_speech_reports_cause_and_no_hits(demo_index, tmp_path, cli, samples):
    result = cli(
        "search", save_audio(tmp_path / "q.wav", samples), "-i", demo_index.folder, "-f", "json"
    )
    assert not result.stdout
    assert "q.wav: holds no speech" in result.stderr


def test_four_bit_quantization_preserves_cosine():
    frames = np.random.default_rng(0).normal(0.3, 1, (500, 96)).astype(np.float32)
    frames /= np.linalg.norm(frames, axis=1, keepdims=True)
    codec = FrameCodec(np.stack([frames.mean(axis=0), frames.std(axis=0)]))
    assert (codec.unpack_frames(codec.pack_frames(frames)) * frames).sum(axis=1).mean() > 0.99


def test_failed_search_preserves_existing_output(demo_index, workspace, cli):
    (workspace / "hits.tsv").write_text("earlier")
    cli("search", "typo.wav", "-i", demo_index.folder, "-o", "hits.tsv", "--overwrite", code=1)
    assert (workspace / "hits.tsv").read_text() == "earlier"
