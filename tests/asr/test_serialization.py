"""The stored names of decoding options, custom language models and cached decoding graphs."""

from pathlib import Path

import numpy as np

from speechseq.asr.decoding_options import CtcDecodingOptions, HybridDecodingOptions
from speechseq.asr.hybrid.custom_decoder import CustomLanguageModel
from speechseq.lm.decoding_graph import (
    SENTENCE_END,
    SENTENCE_START,
    DecodingGraph,
    build_decoding_graph,
)
from speechseq.lm.ngram import Ngrams
from speechseq.models.checkpoint import ACOUSTIC_WEIGHTS, Weights, read_metadata
from speechseq.models.pretrained import RECOGNITION_ENCODER

CUSTOM_MODEL = Path(__file__).parents[1] / "releases/0.3.0/models/recognizer.safetensors"


def test_decoding_options_reproduce_shipped_metadata():
    metadata = read_metadata(ACOUSTIC_WEIGHTS)
    assert CtcDecodingOptions.from_dict(metadata["ctc"]).to_dict() == metadata["ctc"]
    assert HybridDecodingOptions.from_dict(metadata["hybrid"]).to_dict() == metadata["hybrid"]


def test_custom_language_model_reproduces_released_file():
    weights = Weights.load(CUSTOM_MODEL, RECOGNITION_ENCODER, "acoustic")
    model = CustomLanguageModel.from_weights(weights)
    assert model.to_metadata() == {"alphabet": weights.metadata["alphabet"]}
    arrays = model.to_arrays()
    assert arrays.keys() == {name for name in weights.arrays if not name.startswith("acoustic.")}
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, weights.arrays[name], strict=array.dtype.kind != "f")


def test_graph_cache_keeps_file_names_and_values(tmp_path):
    unigrams = Ngrams(np.arange(3)[:, None], np.float32([-1, -2, -3]), np.float32([-4, -5, -6]))
    graph = build_decoding_graph(
        [SENTENCE_START, SENTENCE_END, "cat"], [unigrams], {"cat": [["K", "AE", "T"]]}
    )
    graph.save(tmp_path)
    tree_keys = ["units", "children", "endings", "words", "look_ahead"]
    keys_by_prefix = {
        "ngrams": ["words", "log_probabilities", "backoffs", "children", "suffixes"],
        "sounds": tree_keys,
        "letters": tree_keys,
        "spellings": ["letters", "starts"],
    }
    expected = {f"{prefix}.{key}" for prefix, keys in keys_by_prefix.items() for key in keys}
    assert {path.stem for path in tmp_path.iterdir()} == expected | {"marks"}
    np.testing.assert_equal(DecodingGraph.load(tmp_path), graph)
