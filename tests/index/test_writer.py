"""Commits, shard construction and the merge policy."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import speechseq
from speechseq.core.recording import Recording
from speechseq.embedding import records
from speechseq.embedding.records import FRAMES_PER_HOUR
from speechseq.embedding.windows import IDS_PER_FRAME
from speechseq.errors import IndexAccessError
from speechseq.index.catalog import ShardEntry
from speechseq.index.lifecycle import open_writer
from speechseq.index.shard import Shard
from speechseq.index.shard_writer import open_shard_writer
from speechseq.index.writer import select_shards_to_merge
from speechseq.pipeline.executors.local import LocalExecutor
from speechseq.pipeline.runner import stream_chain
from speechseq.pipeline.stages.embed import EmbedStage
from speechseq.pipeline.stages.segment import SegmentStage
from speechseq.pipeline.stages.sources import ScanStage
from tests.support.audio import (
    DEMO,
    DEMO_NAMES,
    LIGHTHOUSE,
    LIGHTHOUSE_RECORDINGS,
    find_matching_recordings,
    load_speech,
    save_audio,
)


def summarize_hits(index):
    return sorted(
        (hit.path.name, hit.start, hit.end, round(hit.score, 3))
        for hit in index.search(LIGHTHOUSE, top=5)
    )


def test_incremental_adds_merge_shards_and_keep_hits(demo_index, tmp_path):
    index = speechseq.Index(tmp_path)
    for name in DEMO_NAMES[::-1]:
        index.add(DEMO / f"corpus/{name}.opus")
    assert len(list((tmp_path / "shards").iterdir())) == len(index.store.open_shards()) == 3
    assert summarize_hits(index) == summarize_hits(demo_index)


def test_edited_file_replaces_its_recording_before_and_after_merge(workspace):
    index = speechseq.Index()
    index.add("corpus")
    save_audio("corpus/storm.opus", load_speech("garden"), container="wav")
    report = index.add("corpus")
    assert (report.n_done, report.n_unchanged) == (1, 5)
    hits_before_merge = summarize_hits(index)
    assert find_matching_recordings(index) == {"harbour", "letter"}
    index.add("queries/village.opus")
    index.add("queries/umbrella.opus")
    (shard,) = index.store.open_shards()
    assert len(set(shard.segments["recording"])) == 8
    assert set(summarize_hits(index)) >= {hit for hit in hits_before_merge if hit[3] > 0.5}


def test_search_returns_all_of_thousands_of_hits(tmp_path):
    report = speechseq.Report()
    chain = [ScanStage([DEMO / "corpus/storm.opus"]), SegmentStage(), EmbedStage()]
    (embedded,) = stream_chain(chain, report, LocalExecutor(1))
    with open_writer(tmp_path) as writer:
        for number in range(2500):
            path = tmp_path / f"{number}.wav"
            writer.add_recording(replace(embedded, recording=Recording(path, "", str(path))))
    hits = speechseq.Index(tmp_path).search(LIGHTHOUSE, top=None)
    assert len(hits) == len({hit.path for hit in hits}) == 2500


@pytest.mark.parametrize("is_exact", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_shard_finds_nearest_live_windows_before_and_after_merge(
    demo_index, tmp_path, seed, is_exact
):
    rng, model = np.random.default_rng(seed), demo_index.model
    frames = demo_index.store.open_shards()[0].frames
    boundaries = np.cumsum(rng.integers(1, 40, size=21))
    segments = [
        model.embed_packed_frames(0, 0, frames[start:end]) for start, end in pairwise(boundaries)
    ]
    if not is_exact:
        segments = [replace(segment, vectors=None) for segment in segments]
    tombstoned_ids = rng.choice(20, 7, replace=False).tolist()

    def write_shard(name, recording_ids=(), shards=()):
        with open_shard_writer(tmp_path / name, model.quantizer) as shard_writer:
            for recording_id in recording_ids:
                shard_writer.add_recording(recording_id, [segments[recording_id]])
            for shard in shards:
                shard_writer.add_shard(shard)
        return Shard(shard_writer.directory, shard_writer.checksums, tombstoned_ids)

    def find_cosines(shard):
        query = model.embed_windows(
            model.codec.unpack_frames(frames), np.array([30]), np.array([41])
        )
        (cosines,), (ids,) = shard.find_nearest(query, 10_000, model.quantizer, 10_000)
        rows, length_indices = np.divmod(ids[ids >= 0], IDS_PER_FRAME)
        hit_segments = shard.get_segments_at(rows)
        windows = zip(
            hit_segments["recording"], rows - hit_segments["first"], length_indices, strict=True
        )
        return dict(zip(windows, cosines[ids >= 0], strict=True))

    expected = find_cosines(write_shard("live", [n for n in range(20) if n not in tombstoned_ids]))
    halves = write_shard("a", range(10)), write_shard("b", range(10, 20))
    merged = write_shard("merged", shards=halves)
    assert (merged.exact_vectors is not None) == is_exact
    assert find_cosines(halves[0]) | find_cosines(halves[1]) == pytest.approx(expected, abs=1e-5)
    assert find_cosines(merged) == pytest.approx(expected, abs=1e-5)
    expected_subset = {window: cosine for window, cosine in expected.items() if window[0] % 3 == 0}
    assert find_cosines(merged.select_recordings(np.arange(0, 20, 3))) == pytest.approx(
        expected_subset, abs=1e-5
    )


def test_large_shard_drops_exact_vectors(demo_index, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_EXACT_FRAMES", 400)
    index = speechseq.Index(tmp_path)
    for name in DEMO_NAMES:
        index.add(DEMO / f"corpus/{name}.opus")
    is_compressed = [shard.exact_vectors is None for shard in index.store.open_shards()]
    assert is_compressed == [True, False, False]
    assert summarize_hits(index)[0] == summarize_hits(demo_index)[0]
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS


def test_writer_rejects_directory_with_unrelated_model_file(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(IndexAccessError, match="is not an index"):
        speechseq.Index(tmp_path).add(LIGHTHOUSE)
    assert (tmp_path / "model.safetensors").read_text() == "mine"


def test_search_does_not_create_missing_index(workspace, cli):
    assert "no index here" in cli("search", LIGHTHOUSE, code=1).stderr
    assert not (workspace / "indexes").exists()


@pytest.mark.parametrize("is_single_run", [True, False])
def test_merge_policy_bounds_shard_count_and_write_amplification(is_single_run):
    shards, rewritten_frame_count = [], 0
    for number in range(1, 5001):
        shards.append(ShardEntry(str(number), FRAMES_PER_HOUR, {}, [], 0))
        while merged := select_shards_to_merge(
            shards, FRAMES_PER_HOUR * (number if is_single_run else 0)
        ):
            frame_count = sum(entry.frame_count for entry in merged)
            shards = [entry for entry in shards if entry not in merged]
            shards.append(replace(merged[0], frame_count=frame_count))
            rewritten_frame_count += frame_count
    assert len(shards) < 100
    assert rewritten_frame_count <= 3 * 5000 * FRAMES_PER_HOUR
