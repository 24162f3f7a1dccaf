"""Module attribute names and configuration keys are file formats, pinned as in release 0.3.0."""

from itertools import product

import pytest
import torch

from speechseq.models.acoustic import AcousticNetwork
from speechseq.models.autoencoder import SearchNetwork
from speechseq.models.bert.network import EMBEDDINGS, LAYER_PARTS, Bert
from speechseq.models.checkpoint import Weights, get_ranges_path
from speechseq.models.config import RecurrentConfig, TaggerConfig
from speechseq.models.pretrained import RECOGNITION_ENCODER, SEARCH_ENCODER
from speechseq.models.recurrent import Recurrent
from speechseq.models.tagger import TaggerNetwork
from speechseq.models.whisper import decoder_network
from speechseq.models.whisper.encoder_network import UpperEncoder, WhisperEncoder


@pytest.fixture(autouse=True)
def allocate_no_weights():
    with torch.device("meta"):
        yield


def expand_names(*parts):
    """Join one word of each part with dots, in every combination."""
    return {".".join(words) for words in product(*map(str.split, parts))}


def get_layer_names(module):
    """Return the state-dict keys without the suffixes that torch's own layers give them."""
    keys = (key.rpartition(".") for key in module.state_dict())
    return {
        layer if tensor.startswith(("weight", "bias")) else layer + dot + tensor
        for layer, dot, tensor in keys
    }


def test_acoustic_network_names():
    assert get_layer_names(AcousticNetwork()) == expand_names(
        "standardise.statistics narrow norms.0 norms.1 norms.2 lstms.0 lstms.1 letters states"
    )


def test_search_network_names():
    assert get_layer_names(SearchNetwork(RecurrentConfig())) == (
        expand_names("projection", "standardise.statistics narrow refine.1 refine.3 frame speech")
        | expand_names("encoder.gru encoder.vector decoder.gru decoder.frame")
    )


def test_tagger_network_names():
    assert get_layer_names(TaggerNetwork(TaggerConfig(), 8, 3, 2)) == (
        expand_names("reader", "entry recurrent.layers tags attention.0 attention.2 votes context")
        | {"letters", "transitions"}
    )


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("elman", {"layers"}),
        ("jordan", expand_names("layers", "forwards backwards", "0", "drive feedback output")),
        ("peephole", expand_names("layers", "forwards backwards", "0", "drive feedback peepholes")),
        (
            "attention",
            expand_names("layers.blocks.0", "heads.0 heads.1 join")
            | expand_names("layers.blocks.0.feed_forward", "0 1 3")
            | {"layers.entry", "layers.norm"},
        ),
    ],
)
def test_recurrent_layer_names(cell, expected):
    assert get_layer_names(Recurrent(cell, 3, 4)) == expected


@pytest.mark.parametrize(
    ("spec", "build_module"),
    [
        (SEARCH_ENCODER, WhisperEncoder),
        (RECOGNITION_ENCODER, UpperEncoder),
    ],
    ids=["search", "recognition"],
)
def test_shipped_ranges_name_exactly_the_quantized_layers(spec, build_module):
    expected = {
        name
        for name, layer in build_module(spec).named_modules()
        if isinstance(layer, torch.nn.Linear) and name.startswith("layers.")
    }
    expected.add("conv2")
    assert Weights.load(get_ranges_path(spec), spec, "ranges").arrays.keys() == expected


def test_whisper_decoder_names_match_hugging_face():
    closing = decoder_network.FeedForward(64, decoder_network.SelfAttentionInput(64))
    assert get_layer_names(closing) == (
        expand_names("encoder_attn.out_proj final_layer_norm fc1 fc2")
        | expand_names("following.self_attn", "q_proj k_proj v_proj")
        | {"following.self_attn_layer_norm"}
    )
    assert get_layer_names(decoder_network.CrossAttentionInput(64)) == expand_names(
        "self_attn.out_proj encoder_attn_layer_norm encoder_attn.q_proj"
    )
    assert get_layer_names(decoder_network.CrossKvProjection(64, 1)) == expand_names(
        "layers.0.encoder_attn", "k_proj v_proj"
    )


def test_bert_names_match_its_checkpoint_tables():
    sizes = "hidden_size intermediate_size num_attention_heads layer_norm_eps vocab_size"
    config = dict.fromkeys([*sizes.split(), "max_position_embeddings", "type_vocab_size"], 2)
    expected = {*EMBEDDINGS, *(f"layers.0.{name}" for name in LAYER_PARTS)}
    assert get_layer_names(Bert(config, [1])) == expected


def test_configs_are_serialized_with_released_keys():
    cells = {"cell": "jordan", "depth": 2, "bidirectional": False}
    design = cells | {"hidden": 7, "encoder": None}
    assert RecurrentConfig.from_dict(cells) == RecurrentConfig("jordan", 2, False)
    assert RecurrentConfig("jordan", 2, False).to_dict() == cells
    assert RecurrentConfig.from_metadata({}) == RecurrentConfig("gru", 1, True)
    assert TaggerConfig.from_dict(design) == TaggerConfig("jordan", 2, False, 7, None)
    assert TaggerConfig("jordan", 2, False, 7, None).to_dict() == design
