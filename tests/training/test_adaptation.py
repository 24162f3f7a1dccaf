"""Relevance judgments (marks), `adapt`, and model swaps."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pympi
import pytest

import speechseq
from speechseq.api.adaptation import collect_labels
from speechseq.embedding.records import SegmentSpool
from speechseq.errors import IndexAccessError, InputError
from speechseq.index import model_swap
from speechseq.index.lifecycle import open_writer
from speechseq.index.model_swap import ModelSwap
from speechseq.models.checkpoint import load_search_weights
from speechseq.pipeline import reindexing
from speechseq.search.discovery.sampling import FrameSample
from speechseq.training.adaptation import recipe
from speechseq.training.adaptation.comparison import MapComparison, ValidationResult
from speechseq.training.adaptation.dataset import AdaptationDataset
from speechseq.training.adaptation.labels import locate_labels
from speechseq.training.data.augmentation import change_speed
from tests.support.audio import (
    DEMO_NAMES,
    LIGHTHOUSE,
    LIGHTHOUSE_RECORDINGS,
    find_matching_recordings,
    load_speech,
    save_audio,
    stack_channels,
)
from tests.support.index import capture_snapshots, read_indexed_frames
from tests.support.weights import SHIPPED_WEIGHTS, begin_model_swap


@pytest.fixture
def index(workspace):
    index = speechseq.Index("index", threads=1)
    index.add("corpus")
    return index


def summarize_marks(marks):
    return [(mark.term, mark.path.name, mark.is_right) for mark in marks]


def test_marks_follow_renames_and_are_erased_with_their_recording(index):
    first, second = index.search(LIGHTHOUSE, top=2)
    index.mark("phare", first, False)
    index.mark(" phare ", speechseq.Hit(first.path, 0, first.start + 0.1, first.end + 0.1, 0))
    index.mark("secret", second)
    index.mark("other", second)
    index.mark("other", second, None)
    assert summarize_marks(index.marks()) == [
        ("phare", "harbour.opus", True),
        ("secret", "storm.opus", True),
    ]
    Path("corpus/harbour.opus").rename("corpus/renamed.opus")
    index.add("corpus")
    index.remove("corpus/storm.opus")
    assert summarize_marks(index.marks()) == [("phare", "renamed.opus", True)]
    assert b"secret" not in Path("index/marks.sqlite").read_bytes()
    shutil.copyfile("queries/village.opus", "corpus/renamed.opus")
    index.add("corpus")
    assert index.marks() == []
    with pytest.raises(InputError, match="not in the index"):
        index.mark("phare", second)


@pytest.mark.parametrize("is_purged", [False, True])
def test_marks_survive_metadata_edit_then_move(workspace, is_purged):
    path = save_audio("a/harbour.wav", load_speech("harbour"))
    save_audio("a/market.wav", load_speech("market"))
    index = speechseq.Index("index")
    index.add("a")
    index.mark("secret", index.search(LIGHTHOUSE)[0])
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Edit"))
    index.add("a")
    path = path.rename("a/renamed.wav")
    index.add("a")
    assert summarize_marks(index.marks()) == [("secret", "renamed.wav", True)]
    if is_purged:
        path.unlink()
        index.remove("a", missing=True)
    assert not index.remove(path).failures
    assert b"secret" not in Path("index/marks.sqlite").read_bytes()


def test_annotations_use_loudest_channel_and_report_invalid_files(workspace, cli):
    stereo = stack_channels(load_speech("market") / 8, load_speech("harbour"))
    save_audio("call.wav", stereo)
    for name, spans in {"call": [(1.8, 2.4), (3, 3.6)], "empty": [], "long": [(0, 5)]}.items():
        document = pympi.Eaf()
        document.add_linked_file("call.wav", "./call.wav", "audio/x-wav")
        for start, end in spans:
            document.add_annotation("default", int(start * 1000), int(end * 1000), "word")
        document.to_file(f"{name}.eaf")
    index, failures = speechseq.Index("index"), []
    index.add("call.wav", channels="separate")
    labels = collect_labels(
        index.store, [Path("empty.eaf"), Path("call.eaf")], None, failures.append
    )
    sample = FrameSample.from_shards(index.store.open_shards(), 10**6)
    (term,) = locate_labels(
        labels,
        AdaptationDataset.from_sample(
            sample, index.store, reindexing.locate_sources(index.store), 1
        ),
    )
    assert [sample.locate_frames(*span)[1] for span in term.positives] == [1, 1]
    assert [error.path.name for error in failures] == ["empty.eaf"]
    assert "no annotation of up to 2 s" in cli("adapt", "-i", "index", "long.eaf", code=2).stderr


def test_open_index_follows_model_swap_and_reset(index, negated_weights, cli):
    index.mark("lighthouse", index.search(LIGHTHOUSE)[0])
    original_frames, marks = read_indexed_frames(index), index.marks()
    begin_model_swap("index", negated_weights)
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS
    assert "Indexed 6 recordings again" in cli("adapt", "-i", "index").stderr
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS
    assert (index.model.weights.digest, index.marks(), index.check()) == (
        negated_weights.digest,
        marks,
        [],
    )
    assert not Path("index/next").exists()
    Path("index/model.safetensors").write_bytes(b"lost")
    assert index.add("corpus").n_unchanged == len(DEMO_NAMES)
    cli("adapt", "-i", "index", "--reset")
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS
    assert index.model.weights.digest == SHIPPED_WEIGHTS.digest
    assert {name: len(frames) for name, frames in read_indexed_frames(index).items()} == {
        name: len(frames) for name, frames in original_frames.items()
    }


def test_interrupted_model_swap_resumes_with_current_recordings(
    index, negated_weights, monkeypatch
):
    monkeypatch.setattr(model_swap, "SHARD_FRAMES", 400)
    begin_model_swap("index", negated_weights)
    with monkeypatch.context() as patch:
        patch.setattr(ModelSwap, "commit", lambda _: None)
        index.adapt()
    shutil.copyfile("queries/village.opus", "corpus/storm.opus")
    index.add("corpus")
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS - {"storm"}
    index.adapt(report=(report := speechseq.Report()))
    assert (report.n_done, index.model.weights.digest) == (1, negated_weights.digest)
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS - {"storm"}
    assert len(read_indexed_frames(index)) == len(DEMO_NAMES)
    begin_model_swap("index", SHIPPED_WEIGHTS)
    index.remove("corpus/letter.opus")
    assert not Path("index/next").exists()


def test_model_swap_aborts_on_unreadable_recording(index, negated_weights, monkeypatch):
    begin_model_swap("index", negated_weights)
    Path("corpus/storm.opus").rename("away.opus")
    with pytest.raises(IndexAccessError, match=r"storm\.opus.*connect the disk"):
        index.adapt()
    Path("away.opus").rename("corpus/storm.opus")
    with open_writer(Path("index")) as writer:
        sources = reindexing.locate_sources(writer.reader)
        Path("corpus/storm.opus").unlink()
        with pytest.raises(IndexAccessError, match="keeps its old model"):
            reindexing.reindex_recordings(writer, sources, 1, speechseq.Report())
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS


def test_model_swap_is_atomic_at_every_crash_point(index, negated_weights, monkeypatch):
    frames = {SHIPPED_WEIGHTS.digest: read_indexed_frames(index)}
    spools = {}
    for shard in index.store.open_shards():
        for recording_id, rows in shard.iterate_recordings():
            spools[recording_id] = SegmentSpool(
                index.model.embed_packed_frames(
                    channel, start, ~shard.frames[first_frame : first_frame + count]
                )
                for channel, start, first_frame, count in rows[
                    ["channel", "start", "first", "n_frames"]
                ].tolist()
            )

    def swap_model(directory):
        with open_writer(directory) as writer:
            if writer.reader.weights.digest != negated_weights.digest:
                swap = ModelSwap(writer)
                if not swap.weights:
                    swap.begin(negated_weights.path)
                swap.add_recordings(
                    [(n, spools[n]) for n in swap.find_pending_recordings()],
                    index.model.quantizer,
                )
                swap.commit()

    with capture_snapshots(Path("index"), lambda: None) as crash_states:
        swap_model(Path("index"))
    frames[negated_weights.digest] = read_indexed_frames(index)
    assert len(crash_states) > 20
    for snapshot, _ in crash_states:
        reopened = speechseq.Index(snapshot)
        assert read_indexed_frames(reopened) == frames[reopened.store.weights.digest]
        swap_model(Path(snapshot))
        assert (
            read_indexed_frames(reopened)
            == frames[negated_weights.digest]
            != frames[SHIPPED_WEIGHTS.digest]
        )
        assert (
            load_search_weights(Path(snapshot, "model.safetensors")).digest
            == negated_weights.digest
        )


@pytest.mark.parametrize(
    ("labels", "pairs", "is_better"),
    [
        ((0, 0, 0), (400, 0.93, 0.96), True),
        ((0, 0, 0), (400, 0.95, 0.957), False),
        ((0, 0, 0), (400, 0.97, 0.98), False),
        ((0, 0, 0), (4, 0.5, 1), False),
        ((0, 0, 0), (400, 1, 1), False),
        ((3, 0.9, 0.8), (400, 0.93, 0.96), False),
        ((3, 0.8, 0.9), (400, 0.95, 0.95), False),
        ((30, 0.8, 0.9), (400, 0.95, 0.94), True),
        ((30, 0.8, 0.801), (400, 0.95, 0.5), False),
        ((30, 1, 1), (400, 0.93, 0.96), True),
    ],
)
def test_label_metrics_take_precedence_over_pair_metrics(labels, pairs, is_better):
    assert ValidationResult(MapComparison(*labels), MapComparison(*pairs)).is_better == is_better


def test_adapt_trains_on_pairs_and_marks_except_held_out_ones(tmp_path, monkeypatch):
    for name in DEMO_NAMES:
        for percent in (88, 100, 112):
            save_audio(
                tmp_path / f"corpus/{name}{percent}.wav", change_speed(load_speech(name), percent)
            )
    index = speechseq.Index(tmp_path / "index", threads=1)
    index.add(tmp_path / "corpus")
    for rank, hit in enumerate(index.search(LIGHTHOUSE, top=12)):
        index.mark("lighthouse", hit, rank < 9)
    captured, train_round, compare_models = {}, recipe._train_round, recipe.compare_models
    monkeypatch.setattr(recipe, "ROUND_COUNT", 1)
    monkeypatch.setattr("speechseq.training.adaptation.queries.MAX_QUERY_COUNT", 12)
    monkeypatch.setattr("speechseq.training.adaptation.dataset.MAX_COPIES", 1)
    monkeypatch.setattr(
        recipe,
        "_train_round",
        lambda network, pair_sampler, *_: train_round(
            network, captured.setdefault("sampler", pair_sampler), 3, 0
        ),
    )
    monkeypatch.setattr(
        recipe,
        "compare_models",
        lambda *arguments: compare_models(*captured.setdefault("compared", arguments)),
    )
    monkeypatch.setattr(ValidationResult, "is_better", False)
    result = index.adapt()
    assert sys.float_info.min / 2 > 0  # denormal flushing must be off again after training
    assert index.store.weights.digest == SHIPPED_WEIGHTS.digest
    assert result.labels.query_count >= 2
    assert min(result.labels.before, result.pairs.before, result.pairs.after) > 0.8
    sampler, is_held_out = captured["sampler"], captured["compared"][3]
    (term,) = sampler.labeled_terms
    assert len(term.positives) + result.labels.query_count == 9
    assert not is_held_out[
        np.r_[sampler.pairs.reshape(-1, 2), term.positives, term.negatives][:, 0]
    ].any()

    monkeypatch.setattr(ValidationResult, "is_better", True)
    index.adapt()
    weights = index.store.weights
    assert weights.digest != SHIPPED_WEIGHTS.digest
    assert (weights.arrays["background"] == SHIPPED_WEIGHTS.arrays["background"]).all()
    assert {
        name.rstrip("0123456789") for name in find_matching_recordings(index)
    } == LIGHTHOUSE_RECORDINGS
    shutil.copyfile(LIGHTHOUSE, tmp_path / "later.opus")
    index.add(tmp_path / "later.opus")
    index.remove(tmp_path / "later.opus")
    assert index.store.weights.digest == weights.digest
    index.remove(tmp_path / "corpus")
    assert index.store.weights.digest == SHIPPED_WEIGHTS.digest
