"""Single-pass recognition over Parakeet's encoder: the acoustic model and an HMM or CTC search."""

from dataclasses import replace
from pathlib import Path

from speechseq.asr.base import RecognizerInfo
from speechseq.asr.hybrid.recognizer import HybridRecognizer
from speechseq.asr.options import RecognitionOptions
from speechseq.asr.transducer.info import ENCODER_INFO
from speechseq.models.pretrained import PARAKEET
lazy from speechseq.asr.hybrid.first_pass import AcousticModels
lazy from speechseq.asr.transducer.frontend import ParakeetFrontend
lazy from speechseq.asr.word_lists import UserVocabulary
lazy from speechseq.runtime.device import Device


class ParakeetHybridRecognizer(HybridRecognizer):
    """Pass 1 alone, in English."""

    @classmethod
    def is_selected(cls, options: RecognitionOptions) -> bool:
        return options.model == PARAKEET.name and not options.is_joint

    @classmethod
    def supports_checkpoint(cls, options: RecognitionOptions) -> bool:
        return True

    @classmethod
    def get_info(cls, options: RecognitionOptions) -> RecognizerInfo:
        return replace(
            super().get_info(options),
            frames_per_block=ENCODER_INFO.frames_per_block,
            max_chunk_duration_s=ENCODER_INFO.max_chunk_duration_s,
            features=ENCODER_INFO.features,
        )

    @classmethod
    def get_fingerprint_fields(cls, options: RecognitionOptions) -> dict[str, object]:
        return {
            "decoder": options.decoder or cls.default_decoder,
            "model": PARAKEET.cache_key,
            "weights": options.weights and Path(options.weights),
        }

    def _load_models(self) -> AcousticModels:
        vocabulary = UserVocabulary.from_options(self._options)
        device = Device.from_name(self._options.device, self._threads)
        return create_parakeet_models(ParakeetFrontend(self._options, vocabulary, device))


def create_parakeet_models(frontend: ParakeetFrontend) -> AcousticModels:
    assert frontend.first_pass
    return AcousticModels(
        lambda chunk: frontend.encoder(chunk.compute_features(ENCODER_INFO.features)).features,
        frontend.first_pass,
        frontend.speech_model,
    )
