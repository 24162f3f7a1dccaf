"""A Whisper checkpoint: its dimensions, embeddings and compatibility with the acoustic model."""

import hashlib
import json
import shutil
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from speechseq.errors import ModelError
from speechseq.models.config import HEAD_SIZE
from speechseq.models.pretrained import (
    RECOGNITION_ENCODER,
    WHISPER_TURBO,
    EncoderSpec,
    get_checkpoint,
)
from speechseq.models.whisper.features import MAX_ENCODER_FRAMES
from speechseq.runtime.cache import ensure_cached
from speechseq.runtime.conversion_worker import run_in_torch_subprocess
from speechseq.runtime.hub import Checkpoint

LAYOUT_VERSION = 1  # of the cache directory
# The hash of whisper-small's encoder weights, on whose features the acoustic model was trained.
ENCODER_FINGERPRINT = "b956b646851e1dd6"
DIMENSION_KEYS = ("d_model", "num_mel_bins", "encoder_layers", "decoder_layers", "vocab_size")


def resolve_whisper_checkpoint(model: str | Path | None) -> Checkpoint:
    """Resolve `model`, a repository or a directory. The default is whisper-small."""
    if model in (None, RECOGNITION_ENCODER.repository):
        return get_checkpoint(RECOGNITION_ENCODER)
    return WHISPER_TURBO if model == WHISPER_TURBO.name else Checkpoint(str(model))


class WhisperCheckpoint:
    """The cached assets of `model`, a repository or a directory. The default is whisper-small.

    `layer_count` is the decoder's. `alignment_heads` is a mask of shape (layers, heads).
    """

    def __init__(self, model: str | Path | None = None) -> None:
        self.checkpoint = resolve_whisper_checkpoint(model)
        self.key = self.checkpoint.cache_key
        write_assets = partial(run_in_torch_subprocess, partial(_extract_assets, self.checkpoint))
        self.directory = ensure_cached(f"whisper-v{LAYOUT_VERSION}-{self.key}", write_assets)
        metadata = json.loads((self.directory / "facts.json").read_bytes())
        (
            self.width,
            self.mel_bin_count,
            self._encoder_layer_count,
            self.layer_count,
            self.vocabulary_size,
        ) = (int(metadata[name]) for name in DIMENSION_KEYS)
        self.supports_acoustic_model: bool = metadata["fingerprint"] == ENCODER_FINGERPRINT
        self.suppressed_tokens: list[int] = metadata["suppress_tokens"]
        self.alignment_heads = np.zeros((self.layer_count, self.width // HEAD_SIZE), bool)
        if not metadata["alignment_heads"]:  # default to all heads of the upper half of the layers
            self.alignment_heads[self.layer_count // 2 :] = True
        for layer, head in metadata["alignment_heads"]:
            self.alignment_heads[layer % self.layer_count, head] = True

    @property
    def encoder_spec(self) -> EncoderSpec:
        if self.supports_acoustic_model:
            return RECOGNITION_ENCODER
        return replace(
            RECOGNITION_ENCODER,
            width=self.width,
            output_layers=(self._encoder_layer_count,),
            full_rate_layers=self._encoder_layer_count,
            mel_bin_count=self.mel_bin_count,
        )

    @cached_property
    def embeddings(self) -> tuple[np.ndarray, np.ndarray]:
        """The decoder's token and position embedding tables, memory-mapped in float16."""
        tokens, positions = (
            np.load(self.directory / f"{name}.npy", mmap_mode="r")
            for name in ("tokens", "positions")
        )
        return np.asarray(tokens), np.asarray(positions)


def _extract_assets(checkpoint: Checkpoint, output_directory: Path) -> None:
    """Cache the tokenizer, embeddings and dimensions, so startup needs no torch or hub client."""
    try:
        config = json.loads(checkpoint.fetch_file("config.json").read_bytes())
        if (model_type := config["model_type"]) != "whisper":
            raise ValueError(f"model_type must be 'whisper', got {model_type!r}")
        if (frame_count := config["max_source_positions"]) != MAX_ENCODER_FRAMES:
            raise ValueError(
                f"max_source_positions must be {MAX_ENCODER_FRAMES}, got {frame_count}"
            )
        generation = json.loads(checkpoint.fetch_file("generation_config.json").read_bytes())
        shutil.copyfile(
            checkpoint.fetch_file("tokenizer.json"), output_directory / "tokenizer.json"
        )
        metadata = {name: config[name] for name in DIMENSION_KEYS}
        metadata |= {
            key: generation.get(key) or [] for key in ("alignment_heads", "suppress_tokens")
        }
        with safe_open(checkpoint.fetch_file(), "pt") as stored:
            for name in ("tokens", "positions"):
                table = stored.get_tensor(f"model.decoder.embed_{name}.weight")
                np.save(output_directory / f"{name}.npy", table.half().numpy())
            digest = hashlib.sha256()
            for name in sorted(stored.keys()):
                if name.startswith("model.encoder.") and "positions" not in name:
                    digest.update(stored.get_tensor(name).half().numpy().tobytes())
    except (KeyError, ValueError, SafetensorError) as error:
        raise ModelError(f"{checkpoint.name}: is not a Whisper checkpoint ({error})") from error
    metadata["fingerprint"] = digest.hexdigest()[:16]
    (output_directory / "facts.json").write_text(json.dumps(metadata))
