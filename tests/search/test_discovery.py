"""Local alignment, frame sampling and term discovery."""

import json
import shutil
from functools import cache

import numpy as np
import pytest

import speechseq
from speechseq.core.timing import Span
from speechseq.index.scope import SearchScope
from speechseq.search.discovery.local_alignment import (
    BAND_FRAMES,
    RADIUS_FRAMES,
    WARP_COST,
    align_locally,
)
from speechseq.search.discovery.sampling import FrameSample
from tests.support.audio import (
    DEMO_NAMES,
    LIGHTHOUSE,
    LIGHTHOUSE_RECORDINGS,
    load_speech,
    make_noise,
    save_audio,
)


@pytest.mark.parametrize("seed", range(8))
def test_local_alignment_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    frames = rng.standard_normal((90, 4), np.float32)
    frames /= np.linalg.norm(frames, axis=1, keepdims=True)
    baselines = rng.uniform(0, 0.4, 90).astype(np.float32)
    bounds = np.repeat([[0, 35], [35, 90]], [35, 55], axis=0)
    a, b = int(rng.integers(35)), int(rng.integers(35, 90))

    def is_allowed(i, j):
        is_in_band = (
            max(abs(i - a), abs(j - b)) <= RADIUS_FRAMES and abs((i - a) - (j - b)) <= BAND_FRAMES
        )
        return is_in_band and 0 <= i < 35 <= j < 90

    @cache
    def find_best_path(i, j):
        """Return the gain and the last cell of the best path that starts at (i, j)."""
        continuations = [(0, (i, j))]
        for step_i, step_j in [(1, 1), (1, 2), (2, 1)]:
            if is_allowed(i + step_i, j + step_j):
                gain, last = find_best_path(i + step_i, j + step_j)
                continuations.append((gain if step_i == step_j else gain - WARP_COST, last))
        gain, last = max(continuations)
        return gain + frames[i] @ frames[j] - (baselines[i] + baselines[j]) / 2, last

    cells = [(i, j) for i in range(90) for j in range(90) if is_allowed(i, j)]
    first = max(cells, key=lambda cell: find_best_path(*cell)[0])
    gain, last = find_best_path(*first)
    (spans,), (actual_gain,) = align_locally(frames, baselines, bounds, np.array([[a, b]]))
    assert actual_gain == pytest.approx(gain, abs=1e-4)
    assert spans.tolist() == [[first[0], last[0] + 1], [first[1], last[1] + 1]]


def test_frame_sample_is_bounded_and_maps_frames_to_times(demo_index):
    scope = SearchScope(demo_index.store)
    full_sample = FrameSample.from_shards(scope.shards, 10**9)
    priority_block = int(full_sample.block_ids[-1])
    sample = FrameSample.from_shards(scope.shards, 300, [priority_block])
    assert priority_block in sample.block_ids
    assert 300 <= len(sample.frames) < len(full_sample.frames) / 2
    start = int(sample.segments["first"][-1]) + 3
    recording, channel, span = sample.locate_frames(start, start + 9)
    assert sample.find_frame_ranges(recording, channel, span) == [(start, start + 9)]
    assert not sample.find_frame_ranges(recording, channel, Span(500, 501))
    digest = demo_index.store.catalog.list_recording_entries(recording)[0].digest
    assert (
        scope.read_frames_by_digest(digest, channel, span) == sample.frames[start : start + 9]
    ).all()


def test_terms_command_finds_recurring_word(demo_index, cli):
    rows = cli("terms", "-i", demo_index.folder, "-f", "json").stdout.splitlines()
    hits = [hit for hit in map(json.loads, rows) if hit["query"] == "term 01"]
    expected_hits = {hit.path.stem: hit for hit in demo_index.search(LIGHTHOUSE, top=3)}
    assert len(hits) == len(LIGHTHOUSE_RECORDINGS)
    for hit in hits:
        word = next(expected for name, expected in expected_hits.items() if name in hit["path"])
        assert hit["start"] < (word.start + word.end) / 2 < hit["end"] < hit["start"] + 1.2


def test_duplicate_recordings_add_no_terms_or_hits(workspace):
    shutil.copytree("corpus", "more/bytes")
    for name in DEMO_NAMES:
        save_audio(
            f"more/{name}.mp3", np.r_[make_noise(0.02), load_speech(name)], "libmp3lame", 44_100
        )
    index = speechseq.Index("index")
    index.add("corpus", "more")
    assert sorted(hit.path.stem for hit in index.terms()[0]) == sorted(LIGHTHOUSE_RECORDINGS)


def test_silence_and_noise_have_no_terms(tmp_path, cli):
    save_audio(tmp_path / "a/silence.wav", make_noise(5))
    index = speechseq.Index(tmp_path / "index")
    index.add(tmp_path / "a")
    assert "Nothing recurs" in cli("terms", "-i", index.folder).stderr
    assert "too little recurs" in cli("adapt", "-i", index.folder, code=1).stderr
    save_audio(
        tmp_path / "a/bursts.wav",
        np.r_[make_noise(1), make_noise(2, 0.1), make_noise(1), make_noise(2, 0.1, seed=1)],
    )
    index.add(tmp_path / "a")
    assert index.terms() == []
