"""The frozen encoders over which an acoustic model can be trained."""

from collections.abc import Callable
from typing import NamedTuple

from speechseq.core.arrays import FloatArray
from speechseq.models.parakeet import features as parakeet_features
from speechseq.models.parakeet.checkpoint import read_config
from speechseq.models.parakeet.inference import ParakeetEncoder
from speechseq.models.pretrained import FASTCONFORMER, PARAKEET, RECOGNITION_ENCODER, EncoderSpec
from speechseq.models.whisper import features as whisper_features
from speechseq.models.whisper.encoder import MAX_MEL_FRAMES, RecognitionEncoder
from speechseq.runtime.device import Device


class FrozenEncoder(NamedTuple):
    spec: EncoderSpec
    max_mel_frames: int
    compute_features: Callable[[FloatArray], FloatArray]  # from samples to (rows, features)


def load_whisper_encoder(device: Device) -> FrozenEncoder:
    encoder = RecognitionEncoder(device)
    return FrozenEncoder(
        RECOGNITION_ENCODER,
        MAX_MEL_FRAMES,
        lambda samples: encoder(whisper_features.compute_log_mel(samples)).features,
    )


def load_fastconformer(device: Device) -> FrozenEncoder:
    encoder = ParakeetEncoder(PARAKEET, read_config(PARAKEET), device)
    return FrozenEncoder(
        FASTCONFORMER,
        parakeet_features.MAX_ENCODER_FRAMES * parakeet_features.SUBSAMPLING_FACTOR,
        lambda samples: encoder(parakeet_features.compute_log_mel(samples)).features,
    )
