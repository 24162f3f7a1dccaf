import shutil
import wave

import numpy as np
import pytest
import torch

import speechseq
from speechseq.core.timing import MEL_HOP, SAMPLE_RATE, to_seconds
from speechseq.formats.datasets import read_labels
from speechseq.models.checkpoint import load_search_weights
from speechseq.text.units import SILENCE, phones_to_states
from speechseq.training import trainer
from speechseq.training.acoustic import batches
from speechseq.training.data.corpus import is_held_out, prepare_clips
from speechseq.training.data.feature_cache import CachedExample
from speechseq.training.data.forced_alignment import AlignedWord, align_words
from speechseq.training.embedding import calibration, recipe
from speechseq.training.muon import orthogonalize_blocks
from tests.support.audio import DEMO, LIGHTHOUSE, load_speech, save_audio


def test_forced_alignment_includes_oov_words():
    text = "the storm came early in the morning "
    text += "we could not see the lighthowse until the rain had stopped"
    words = align_words(load_speech("storm"), text)
    assert [word.text for word in words] == text.split()
    assert [word.text for word in words if word.is_oov] == ["lighthowse"]
    assert to_seconds(words[0].boundaries[0], MEL_HOP) == pytest.approx(0.65, abs=0.15)


def test_aligned_word_has_stable_keys():
    stored = {"text": "at", "phones": ["AE", "T"], "edges": [4, 12, 16], "guessed": False}
    word = AlignedWord("at", ["AE", "T"], [4, 12, 16], False)
    assert word.to_dict() == stored
    assert AlignedWord.from_dict(stored) == word


def test_state_labels_split_each_phone_in_half():
    example = CachedExample(
        np.zeros((5, 1), np.int8), [AlignedWord("at", ["AE", "T"], [4, 12, 16], False)], ""
    )
    a, b, c, d = phones_to_states(["AE", "T"])
    assert (
        batches.compute_state_labels(example, 2).tolist()
        == [SILENCE] * 2 + [a, a, b, b, c, d] + [SILENCE] * 2
    )


@pytest.mark.parametrize("shape", [(2, 16, 64), (1, 64, 16)])
def test_orthogonalization_approximates_svd_solution(shape):
    torch.manual_seed(0)
    blocks = torch.randn(shape)
    u, _, v = torch.linalg.svd(blocks, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize_blocks(blocks) - u @ v, ord=2).max() < 0.35


def test_resumed_training_matches_uninterrupted_training(tmp_path):
    true_weights = torch.arange(6.0).reshape(3, 2) / 6

    def run_training(name, interrupt_step=None):
        torch.manual_seed(0)
        network = torch.nn.Linear(2, 3)

        def compute_losses(step, rng):
            if step == interrupt_step:
                raise KeyboardInterrupt
            inputs = torch.from_numpy(rng.standard_normal((16, 2), np.float32))
            return {"error": (network(inputs) - inputs @ true_weights.T).square().mean()}

        trainer.train_network(
            network,
            compute_losses,
            dict,
            trainer.Schedule(100, 0.1, 0, validation_interval=20),
            tmp_path / name,
        )
        return network.weight.detach()

    with pytest.raises(KeyboardInterrupt):
        run_training("interrupted", interrupt_step=50)
    resumed = run_training(
        "interrupted", interrupt_step=10
    )  # a restart from step 0 would be interrupted again
    torch.testing.assert_close(resumed, run_training("uninterrupted"))
    torch.testing.assert_close(resumed, true_weights, atol=0.05, rtol=0)


@pytest.mark.parametrize("is_english", [True, False])
def test_empty_and_silent_clips_are_dropped(tmp_path, is_english):
    for name, sample_count in {"empty": 0, "silent": SAMPLE_RATE}.items():
        with wave.open(str(tmp_path / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(bytes(2 * sample_count))
    shutil.copy(LIGHTHOUSE, tmp_path)
    rows = [f"{name}\tlighthouse" for name in ("empty.wav", "silent.wav", LIGHTHOUSE.name)]
    (tmp_path / "text.tsv").write_text("\n".join(["path\ttext", *rows]))
    clips = prepare_clips(tmp_path, tmp_path / "work", is_english=is_english, process_count=1)
    assert [clip.name for clip in clips] == ["lighthouse"]


def test_clip_option_rejects_nan(tmp_path, cli):
    command = "train", "tagger", DEMO / "trips.templates", "-o", tmp_path / "a.safetensors"
    assert "a number above 0" in cli(*command, "--clip", "nan", code=2).stderr


@pytest.fixture(scope="module")
def training_set(tmp_path_factory):
    """Two training speakers and two held-out speakers, each with the same three recordings."""
    corpus_directory = tmp_path_factory.mktemp("speech")
    speakers = [f"s{n}" for n in range(60)]
    speaker_splits = [
        [s for s in speakers if is_held_out(s) == expected_held_out][:2]
        for expected_held_out in (True, False)
    ]
    rows = ["path\ttext"]
    for speaker in speaker_splits[0] + speaker_splits[1]:
        for label in read_labels(DEMO / "text.tsv")[:3]:
            path = save_audio(
                corpus_directory / f"{speaker}-{label.path.stem}.wav", load_speech(label.path.stem)
            )
            rows.append(f"{path.name}\t{label.text}")
    (corpus_directory / "text.tsv").write_text("\n".join(rows))
    return corpus_directory


def test_trained_search_model_retrieves_query_word(training_set, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(recipe, "IVF_LIST_COUNT", 300)
    monkeypatch.setattr(calibration, "WORD_QUERY_COUNT", 30)
    weights = tmp_path / "search.safetensors"
    cli(
        "train",
        "search",
        training_set,
        "--work",
        training_set / "work",
        "--steps",
        12,
        *"--cell lstm --direction forward --clip 1".split(),
        "-o",
        weights,
    )
    cli("index", DEMO / "corpus", "--weights", weights, "-i", tmp_path / "index")
    assert speechseq.Index(tmp_path / "index").search(LIGHTHOUSE)[0].path.stem in (
        "harbour",
        "storm",
        "letter",
    )
    assert load_search_weights(weights)["encoder.gru.weight_hh_l0"].shape == (4 * 160, 160)
    assert (tmp_path / "index/model.safetensors").read_bytes() == weights.read_bytes()


def test_foreign_clips_change_checkpoint_path(training_set, monkeypatch, cli):
    checkpoints, foreign_directory = set(), training_set / "foreign"

    def record_and_interrupt(*arguments):
        checkpoints.add(arguments[-1])
        raise KeyboardInterrupt

    monkeypatch.setattr(recipe, "train_network", record_and_interrupt)
    save_audio(foreign_directory / "a.wav", load_speech("garden"))
    (foreign_directory / "text.tsv").write_text("path\ttext\na.wav\tunknown")
    command = (
        "train",
        "search",
        training_set,
        "--work",
        training_set / "work",
        "-o",
        foreign_directory / "x",
    )
    cli(*command, code=1)
    cli(*command, "--foreign", foreign_directory, code=1)
    assert len(checkpoints) == 2


def test_trained_acoustic_model_transcribes_training_sentence(
    training_set, tmp_path, monkeypatch, cli
):
    monkeypatch.setattr(batches, "CROPS_PER_BATCH", 3)
    weights = tmp_path / "acoustic.safetensors"
    cli(
        "train",
        "acoustic",
        training_set,
        "--work",
        training_set / "work",
        "--steps",
        60,
        "-o",
        weights,
    )
    assert (
        "early in the morning"
        in cli("transcribe", DEMO / "corpus/storm.opus", "--weights", weights, "--passes", 1).stdout
    )
