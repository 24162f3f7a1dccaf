"""Each OpenVINO network compared with its torch definition, and that with transformers."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder as OriginalEncoder

from speechseq.asr.hybrid.first_pass import FirstPass
from speechseq.asr.word_lists import UserVocabulary
from speechseq.embedding.model import SearchModel, compute_encoder_features
from speechseq.errors import ModelError
from speechseq.models.acoustic import AcousticNetwork
from speechseq.models.autoencoder import Projection, SearchNetwork, SequenceEncoder
from speechseq.models.checkpoint import (
    ACOUSTIC_WEIGHTS,
    SEARCH_WEIGHTS,
    Weights,
    load_search_weights,
    save_weights,
)
from speechseq.models.config import CELLS, RecurrentConfig
from speechseq.models.pretrained import (
    RECOGNITION_ENCODER,
    SEARCH_ENCODER,
    EncoderSpec,
    get_checkpoint,
)
from speechseq.models.state_dict import load_arrays_into
from speechseq.models.whisper.encoder import RecognitionEncoder, SearchEncoder, pad_to_tiles
from speechseq.models.whisper.encoder_network import WhisperEncoder, load_encoder
from speechseq.models.whisper.features import MEL_BIN_COUNT, SILENCE_LEVEL, compute_log_mel
from speechseq.runtime.base import InputSpec, OutputSpec, Signature
from speechseq.runtime.device import Device
from speechseq.runtime.openvino import quantization
from speechseq.runtime.openvino.backend import openvino
from speechseq.runtime.openvino.export import convert_module
from tests.support.audio import load_speech


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def test_encoder_equals_transformers_before_and_after_conversion(tmp_path):
    torch.manual_seed(0)
    config = WhisperConfig(
        d_model=128, encoder_layers=3, encoder_attention_heads=2, encoder_ffn_dim=512, init_std=0.1
    )
    reference = OriginalEncoder(config).eval()
    save_file(
        {f"model.encoder.{name}": tensor for name, tensor in reference.state_dict().items()},
        tmp_path / "model.safetensors",
    )
    encoder = load_encoder(
        WhisperEncoder, EncoderSpec("toy", "", "", 128, (1, 2), 3), tmp_path / "model.safetensors"
    )
    mel = torch.randn(1, 3000, MEL_BIN_COUNT)
    layers = reference(mel.transpose(1, 2), output_hidden_states=True).hidden_states[1:3]
    halved = [torch.layer_norm((states[:, ::2] + states[:, 1::2]) / 2, [128]) for states in layers]
    torch.testing.assert_close(encoder(mel), torch.cat(halved, dim=2), atol=1e-3, rtol=0)
    signature = Signature([InputSpec("mel", (1, -1, MEL_BIN_COUNT))], [OutputSpec("features")])
    converted = openvino.Core().compile_model(
        convert_module(encoder, signature), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    np.testing.assert_allclose(converted(mel[:, :400].numpy())[0], encoder(mel[:, :400]), atol=1e-3)


def test_int8_search_encoder_approximates_float_encoder():
    float_encoder = load_encoder(
        WhisperEncoder, SEARCH_ENCODER, get_checkpoint(SEARCH_ENCODER).fetch_file()
    )
    encoder = SearchEncoder(SEARCH_ENCODER, 1)
    for samples in (load_speech("storm"), load_speech("village", "queries")):
        mel = compute_log_mel(samples)
        window = pad_to_tiles(
            np.pad(mel, ((0, max(0, 800 - len(mel))), (0, 0)), constant_values=SILENCE_LEVEL)
        )
        audio_frames = slice(len(mel) // 4)
        expected = float_encoder(torch.from_numpy(window)[None])[0, audio_frames].numpy()
        # The median, as Whisper has outlier activations in one or two arbitrary silent frames.
        error = np.median(np.square(encoder(window)[audio_frames] - expected).mean(axis=1))
        assert error < 0.04 * expected.var(axis=0).mean()


def test_projection_and_gru_equal_torch(demo_index):
    model, weights = demo_index.model, load_search_weights(SEARCH_WEIGHTS)
    features = torch.from_numpy(
        compute_encoder_features(SearchEncoder(SEARCH_ENCODER, 1), load_speech("storm"))
    )
    expected = load_arrays_into(Projection(), weights.select_prefix("projection."))(features)
    frames, is_speech = model.compute_frames(load_speech("storm"))
    np.testing.assert_allclose(frames, expected[0], atol=1e-3)
    np.testing.assert_allclose(is_speech, expected[1], atol=1e-2)
    gru = load_arrays_into(SequenceEncoder(RecurrentConfig()), weights.select_prefix("encoder."))
    starts, ends = np.array([0, 20, 21, 40, 3]), np.array([1, 27, 28, 57, 150])
    vectors = [
        gru(torch.from_numpy(frames[None, start:end]))[0]
        for start, end in zip(starts, ends, strict=True)
    ]
    np.testing.assert_allclose(
        model.embed_windows(frames, starts, ends), np.stack(vectors), atol=1e-3
    )


@pytest.mark.parametrize(("allow_bf16", "tolerance"), [(False, 1e-3), (True, 0.05)])
def test_acoustic_model_equals_torch(monkeypatch, allow_bf16, tolerance):
    if not allow_bf16:
        monkeypatch.setattr("speechseq.runtime.openvino.session.has_bf16", lambda: False)
    weights = Weights.load(ACOUSTIC_WEIGHTS, RECOGNITION_ENCODER, "acoustic")
    features = RecognitionEncoder(Device(1))(compute_log_mel(load_speech("storm"))).features
    expected = load_arrays_into(AcousticNetwork(), weights.select_prefix("acoustic."))(
        torch.from_numpy(features)[None]
    )
    for device in (Device(1), Device(1, "cpu")):
        actual = FirstPass(
            RECOGNITION_ENCODER, None, device, UserVocabulary([], None, None)
        ).compute_posteriors(features)
        for actual_output, expected_output in zip(actual, expected, strict=True):
            np.testing.assert_allclose(
                np.exp(actual_output), expected_output[0].exp(), atol=tolerance
            )


def test_weights_of_wrong_kind_or_encoder_are_rejected(tmp_path):
    save_weights(tmp_path / "other", RECOGNITION_ENCODER, "search", {"x": np.zeros(1)})
    (tmp_path / "junk").write_bytes(b"\x80\x04not safetensors")
    for path, cause in [
        (ACOUSTIC_WEIGHTS, "does not hold"),
        (tmp_path / "other", "made for the encoder"),
        (tmp_path / "junk", "cannot be read"),
    ]:
        with pytest.raises(ModelError, match=cause):
            load_search_weights(path)


@pytest.mark.parametrize("cell", CELLS)
def test_saved_autoencoder_gives_same_vectors_for_each_cell(cell, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEECHSEQ_CACHE", str(tmp_path))
    torch.manual_seed(0)
    network = SearchNetwork(RecurrentConfig(cell)).half().float().eval()
    arrays = load_search_weights(SEARCH_WEIGHTS).arrays
    arrays = {name: array for name, array in arrays.items() if not name.startswith("encoder.")}
    arrays |= {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    save_weights(tmp_path / "weights", SEARCH_ENCODER, "search", arrays, cells={"cell": cell})
    frames, lengths = torch.randn(2, 9, 96) / 10, torch.tensor([9, 5])
    actual = SearchModel(load_search_weights(tmp_path / "weights"), 1).embed_windows(
        frames.flatten(0, 1).numpy(), np.array([0, 9]), np.array([9, 14])
    )
    np.testing.assert_allclose(actual, network.encoder(frames, lengths).detach(), atol=1e-4)


def test_both_quantized_layer_variants_agree(monkeypatch, tmp_path):
    """The CPU determines which variant is used."""
    mel, outputs = compute_log_mel(load_speech("storm")), []
    for is_slow in (False, True):
        monkeypatch.setenv("SPEECHSEQ_CACHE", str(tmp_path / str(is_slow)))
        monkeypatch.setattr(quantization, "has_slow_int8_matmul", lambda result=is_slow: result)
        outputs.append(SearchEncoder(SEARCH_ENCODER, 1)(mel))
    assert np.square(outputs[0] - outputs[1]).mean() < 0.02 * outputs[0].var()
