"""Contextual word features from a pretrained BERT, quantized to 8 bits."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
from safetensors import SafetensorError
lazy from tokenizers import Tokenizer
lazy from torch import nn

from speechseq.core.arrays import FloatArray
from speechseq.errors import ModelError
from speechseq.models.pretrained import E5
from speechseq.parallel import ThreadPool, batch_by_length
from speechseq.runtime.base import InputSpec, OutputSpec, Signature
from speechseq.runtime.device import Device
from speechseq.runtime.hub import Checkpoint
from speechseq.runtime.openvino.quantization import quantize_dynamic_symmetric
lazy from speechseq.models.bert.network import Bert

SIGNATURE = Signature([InputSpec("token_ids", (-2, -1), "int64")], [OutputSpec("features")])


class TextEncoder:
    """A frozen BERT. `name` is its Hugging Face repository or its directory."""

    def __init__(self, name: str, threads: int) -> None:
        checkpoint = E5 if name == E5.name else Checkpoint(name)
        config = json.loads(checkpoint.fetch_file("config.json").read_bytes())
        architecture = config.get("model_type"), config.get("hidden_act")
        if architecture != ("bert", "gelu"):
            raise ModelError(
                f"{name}: is not a BERT; model_type and hidden_act must be "
                f"('bert', 'gelu'), got {architecture}"
            )
        output_layers = (0, config["num_hidden_layers"] // 2, config["num_hidden_layers"])
        self.fingerprint = checkpoint.cache_key
        self.feature_count = len(output_layers) * config["hidden_size"]
        self._max_piece_count = config["max_position_embeddings"] - 2
        tokenizer = Tokenizer.from_file(str(checkpoint.fetch_file("tokenizer.json")))
        tokenizer.no_padding()
        self._cls_token, self._sep_token = tokenizer.encode("").ids
        self._tokenize_word = lru_cache(maxsize=50_000)(
            lambda word: tokenizer.encode(word).ids[1:-1] or [self._sep_token]
        )
        self._session = Device(threads).create_session(
            f"bert-{checkpoint.cache_key}",
            partial(_build_module, checkpoint, config, output_layers),
            SIGNATURE,
            quantize=quantize_dynamic_symmetric,
        )

    def encode_sentences(
        self, sentences: Sequence[Sequence[str]], workers: ThreadPool
    ) -> list[FloatArray]:
        """Return (words, features) for each sentence. Each word is the mean of its pieces."""
        pieces = [
            [self._tokenize_word(word)[: self._max_piece_count // len(words)] for word in words]
            for words in sentences
        ]

        def encode_batch(batch: list[int]) -> list[tuple[int, FloatArray]]:
            token_ids = [
                [self._cls_token, *chain.from_iterable(pieces[index]), self._sep_token]
                for index in batch
            ]
            features = self._session.run(token_ids=np.array(token_ids))["features"]
            piece_features = features[:, 1:-1]
            return [
                (index, _pool_pieces(pieces[index], states))
                for index, states in zip(batch, piece_features, strict=True)
            ]

        batches = batch_by_length([2 + sum(map(len, words)) for words in pieces])
        features_by_index = dict(
            pair for pairs in workers.map(encode_batch, batches) for pair in pairs
        )
        return [features_by_index[index] for index in range(len(sentences))]


def _build_module(
    checkpoint: Checkpoint, config: Mapping[str, Any], output_layers: Sequence[int]
) -> nn.Module:
    try:
        return Bert(config, output_layers).load_weights(checkpoint.fetch_file())
    except (KeyError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"{checkpoint.name}: its weights are not those of a BERT") from error


def _pool_pieces(words: list[list[int]], piece_features: FloatArray) -> FloatArray:
    if len(words) == len(piece_features):
        return piece_features
    counts = np.array([len(pieces) for pieces in words])
    pooling_matrix: FloatArray = np.repeat(np.diag(1 / counts), counts, axis=1).astype(np.float32)
    return pooling_matrix @ piece_features
