"""speechseq's Whisper, compared with the implementation in transformers."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

from speechseq.errors import ModelError
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.decoder import DecodingState, StepInput, TextDecoder
from speechseq.models.whisper.encoder import RecognitionEncoder
from speechseq.models.whisper.features import SILENCE_LEVEL, compute_log_mel
from speechseq.models.whisper.padding import pad_for_model, pad_with_weighted_silence
from speechseq.models.whisper.token_merging import MergedTokens, count_pairs_to_merge, merge_pairs
from speechseq.models.whisper.tokenizer import WhisperTokenizer
from speechseq.runtime.device import Device
from tests.support.audio import load_speech

BACKENDS = pytest.mark.parametrize("device", [None, "cpu"], ids=["openvino", "torch"])


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def random_checkpoint(tmp_path_factory, monkeypatch):
    """A small random checkpoint in a directory, with 128 mel bins like the largest models."""
    torch.manual_seed(0)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 512}
    layer_sizes = {
        f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()
    }
    config = WhisperConfig(d_model=128, num_mel_bins=128, init_std=0.08, **layer_sizes)
    model = WhisperForConditionalGeneration(config).eval()
    directory = tmp_path_factory.mktemp("toy")
    model.save_pretrained(directory)
    shutil.copyfile(WhisperCheckpoint().directory / "tokenizer.json", directory / "tokenizer.json")
    monkeypatch.setenv("SPEECHSEQ_CACHE", str(tmp_path_factory.mktemp("cache")))
    return model, directory, WhisperCheckpoint(directory)


def compute_relative_error(actual, expected):
    return np.square(actual - expected.numpy()).mean() / expected.var().item()


@BACKENDS
def test_branching_hypotheses_of_several_chunks_match_transformers(random_checkpoint, device):
    model, _, whisper = random_checkpoint
    decoder, rng = TextDecoder(whisper, Device(1, device)), np.random.default_rng(0)
    counts = [rng.integers(1, 4, size=n) for n in (70, 23, 50)]
    states = [rng.standard_normal((len(count), 128), np.float32) for count in counts]
    cross_caches = [
        decoder.compute_cross_kv(
            MergedTokens(
                chunk_states, np.log(count, dtype=np.float32), np.arange(len(chunk_states))
            )
        )
        for chunk_states, count in zip(states, counts, strict=True)
    ]
    state = DecodingState(decoder, cross_caches)
    hypotheses = [(chunk_index, (), []) for chunk_index in range(3)]
    for _ in range(25):  # exceeds the initial slot count, unless freed slots are reused
        parents = [hypotheses[n] for n in rng.integers(len(hypotheses), size=9)]
        inputs = [
            StepInput(
                chunk_index, cache_slots, rng.integers(50_000, size=rng.integers(1, 4)).tolist()
            )
            for chunk_index, cache_slots, _ in parents
        ]
        step = state.decode_step(inputs, [cache_slots for _, cache_slots, _ in hypotheses[:2]])
        hypotheses[2:] = [
            (step_input.chunk_index, cache_slots, [*parent[2], *step_input.tokens])
            for step_input, cache_slots, parent in zip(
                inputs, step.cache_slots, parents, strict=True
            )
        ]
    for (chunk_index, _, tokens), logits, attention_weights in zip(
        hypotheses[2:], step.logits, step.attention_weights, strict=True
    ):
        repeated = torch.tensor(states[chunk_index].repeat(counts[chunk_index], axis=0))[None]
        expected = model(encoder_outputs=(repeated,), decoder_input_ids=torch.tensor([tokens]))
        assert compute_relative_error(logits, expected.logits[0, -1]) < (1e-6 if device else 5e-3)
        assert attention_weights.sum() == pytest.approx(whisper.alignment_heads.sum(), abs=1e-3)


@BACKENDS
def test_custom_checkpoint_encoder_matches_transformers_on_full_window(random_checkpoint, device):
    model, _, whisper = random_checkpoint
    assert not whisper.supports_acoustic_model
    mel = np.random.default_rng(0).standard_normal((2960, 128), np.float32)
    padded = np.pad(mel, ((0, 40), (0, 0)), constant_values=SILENCE_LEVEL)
    expected = model.model.encoder(torch.tensor(padded).T[None]).last_hidden_state[0]
    actual = RecognitionEncoder(Device(1, device), whisper)(mel).tokens.states
    assert compute_relative_error(actual, expected) < (1e-6 if device else 5e-3)


def test_non_whisper_checkpoint_is_rejected(random_checkpoint, tmp_path):
    shutil.copytree(random_checkpoint[1], tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(ModelError, match="is not a Whisper checkpoint"):
        WhisperCheckpoint(tmp_path)


@pytest.mark.parametrize("mel_frame_count", [1, 8, 333, 1500, 2800, 2868, 2900, 2960])
def test_weighted_padding_covers_full_window(mel_frame_count):
    mel, positions, log_weights = pad_with_weighted_silence(
        np.ones((mel_frame_count, 80), np.float32)
    )
    audio_frame_count = -(-mel_frame_count // 2)
    assert np.exp(log_weights).sum() == pytest.approx(1500)
    assert mel.shape[1] == 2 * len(positions) <= 2 * (audio_frame_count + 80)
    assert positions[:audio_frame_count].tolist() == list(range(audio_frame_count))
    assert not log_weights[:audio_frame_count].any()
    assert (np.diff(positions) > 0).all()
    assert positions[-1] == 1499


@pytest.mark.parametrize(("mel_frame_count", "expected"), [(1, 144), (800, 528), (2960, 1500)])
def test_only_large_model_gets_unweighted_padding(mel_frame_count, expected):
    mel = np.ones((mel_frame_count, 128), np.float32)
    padded = pad_for_model(mel, 1280, short_window=True)
    assert padded.mel.shape == (1, 2 * expected, 128)
    assert padded.positions.tolist() == list(range(expected))
    assert not padded.log_weights.any()
    assert pad_for_model(mel, 1280).positions.tolist() == list(range(1500))
    assert len(pad_for_model(mel, 768).positions) <= mel_frame_count // 2 + 80


def test_token_merging_selects_most_similar_pairs():
    states = np.random.default_rng(0).standard_normal((16, 32), np.float32)
    states[[3, 9, 15]] = states[[2, 8, 14]] + 0.01
    merged = merge_pairs(states, np.zeros(16, np.float32), 12, 2)
    assert merged.frame_to_token.tolist() == [0, 1, 2, 2, 3, 4, 5, 6, 7, 7, 8, 9, 10, 11, 12, 13]
    np.testing.assert_allclose(merged.states[merged.frame_to_token], states, atol=0.006)
    assert np.exp(merged.log_weights).sum() == pytest.approx(16)
    for audio_frame_count in range(2, 1481, 2):
        frame_count = len(pad_with_weighted_silence(np.ones((2 * audio_frame_count, 1))).positions)
        pair_count = count_pairs_to_merge(audio_frame_count, frame_count)
        assert 0 <= pair_count <= audio_frame_count // 2
        assert (frame_count - pair_count) % 4 == 0


def test_optimized_whisper_small_preserves_token_probabilities():
    """Compare int8, weighted padding and token merging with float32 on the full 30 s."""
    whisper, device = WhisperCheckpoint(), Device(2)
    reference = WhisperForConditionalGeneration.from_pretrained(
        whisper.checkpoint.fetch_file().parent
    )
    tokenizer = WhisperTokenizer(whisper)
    mel = compute_log_mel(np.r_[load_speech("storm"), load_speech("market")])
    text = (
        " The storm came early in the morning. We could not see the lighthouse until the rain had"
        " stopped. On market days the village was full of people."
    )
    tokens = tokenizer.build_prompt("en", translate=False) + tokenizer.encode_text(text)
    padded = np.pad(mel, ((0, 3000 - len(mel)), (0, 0)), constant_values=SILENCE_LEVEL)
    logits = reference.float()(
        torch.tensor(padded).T[None], decoder_input_ids=torch.tensor([tokens])
    )
    expected = logits.logits[0, 3:].log_softmax(dim=1)
    decoder, encoded = TextDecoder(whisper, device), RecognitionEncoder(device, whisper)(mel)
    assert len(encoded.tokens.states) < len(mel) / 2
    state = DecodingState(decoder, [decoder.compute_cross_kv(encoded.tokens)])
    step = state.decode_step([StepInput(0, (), tokens[:n]) for n in range(4, len(tokens) + 1)])
    actual = torch.tensor(step.logits).log_softmax(dim=1)
    assert (expected.exp() * (expected - actual)).sum(dim=1).mean() < 0.02


ATTENTION_SCRIPT = """
import numpy as np
from speechseq.models.whisper import attention_kernels as kernels
rng = np.random.default_rng(0)
projected, queries, bias = (rng.normal(size=(n, 128)).astype("f") for n in (128, 9, 1))
vectors, weights = np.zeros((2, 128), kernels.VECTOR), np.zeros((9, 128), "f")
kernels.quantize_vectors(projected, vectors, 0)
cross_kv, chunk_indices = (vectors.reshape(1, 2, 1, -1),), np.zeros(9, int)
queries, heads = queries[:, :64].copy(), np.ones(1, bool)
output = kernels.compute_cross_attention(queries, chunk_indices, cross_kv, 0, bias, heads, weights)
print(output.tobytes().hex())
"""


def test_attention_is_bit_identical_when_compiled_and_cached(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", ATTENTION_SCRIPT]
    compiled_output = subprocess.check_output(command, env=env)
    assert subprocess.check_output(command, env=env) == compiled_output
