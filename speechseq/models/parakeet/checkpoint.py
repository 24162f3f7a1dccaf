"""A Parakeet TDT checkpoint in the layout of transformers, and its sizes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechseq.errors import ModelError
from speechseq.filesystem.paths import is_confirmed, is_file
from speechseq.models.parakeet.features import MEL_BIN_COUNT, SUBSAMPLING_FACTOR
from speechseq.models.pretrained import PARAKEET
from speechseq.runtime.hub import Checkpoint

MODEL_TYPE = "parakeet_tdt"
# The settings that `network.py` implements.
REQUIRED_ENCODER_SETTINGS = {
    "attention_bias": False,
    "convolution_bias": False,
    "scale_input": False,
    "num_mel_bins": MEL_BIN_COUNT,
    "subsampling_factor": SUBSAMPLING_FACTOR,
}


@dataclass(frozen=True)
class ParakeetConfig:
    width: int
    feed_forward_size: int
    head_count: int
    layer_count: int
    kernel_size: int
    subsampling_channels: int
    decoder_size: int
    decoder_layer_count: int
    vocabulary_size: int  # includes the blank, which is the last token
    durations: tuple[int, ...]  # in encoder frames

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> ParakeetConfig:
        encoder = fields["encoder_config"]
        for name, expected in REQUIRED_ENCODER_SETTINGS.items():
            if encoder[name] != expected:
                raise ValueError(f"{name} must be {expected}, got {encoder[name]}")
        return cls(
            width=encoder["hidden_size"],
            feed_forward_size=encoder["intermediate_size"],
            head_count=encoder["num_attention_heads"],
            layer_count=encoder["num_hidden_layers"],
            kernel_size=encoder["conv_kernel_size"],
            subsampling_channels=encoder["subsampling_conv_channels"],
            decoder_size=fields["decoder_hidden_size"],
            decoder_layer_count=fields["num_decoder_layers"],
            vocabulary_size=fields["vocab_size"],
            durations=tuple(fields["durations"]),
        )


def is_parakeet(model: str | Path | None) -> bool:
    """Return whether `model` names the pinned checkpoint, or a directory of its architecture."""
    if model is None or model == PARAKEET.name:
        return model is not None
    config_path = Path(model, "config.json")
    return is_confirmed(is_file, config_path) and f'"{MODEL_TYPE}"'.encode() in (
        config_path.read_bytes()
    )


def resolve_parakeet_checkpoint(model: str | Path | None) -> Checkpoint:
    return PARAKEET if model in (None, PARAKEET.name) else Checkpoint(str(model))


def read_config(checkpoint: Checkpoint) -> ParakeetConfig:
    try:
        return ParakeetConfig.from_dict(
            json.loads(checkpoint.fetch_small_file("config.json").read_bytes())
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{checkpoint.name}: is not a supported Parakeet TDT ({error})") from error
