"""Single-pass recognition: the Whisper encoder, the acoustic model and an HMM or CTC search."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from speechseq.asr.base import ChunkStream, FeatureExtractor, Recognizer, RecognizerInfo
from speechseq.asr.options import RecognitionOptions
from speechseq.core.timing import ENCODER_FRAMES_PER_EMBEDDING_FRAME, ENCODER_HOP, to_seconds
from speechseq.core.transcript import Segment
from speechseq.models.pretrained import RECOGNITION_ENCODER
from speechseq.models.whisper.features import MEL_BIN_COUNT, compute_log_mel
from speechseq.options import DecoderName
lazy from speechseq.asr.chunking import AudioChunk
lazy from speechseq.asr.hybrid.first_pass import AcousticModels, FirstPass
lazy from speechseq.asr.neural_vad import drop_noise_words
lazy from speechseq.asr.postprocessing import (
    SEGMENT_PAUSE_S,
    apply_script,
    build_segments,
)
lazy from speechseq.asr.word_lists import UserVocabulary
lazy from speechseq.models.checkpoint import ACOUSTIC_WEIGHTS, get_ranges_path
lazy from speechseq.models.whisper.checkpoint import WhisperCheckpoint, resolve_whisper_checkpoint
lazy from speechseq.models.whisper.encoder import RecognitionEncoder
lazy from speechseq.parallel import ordered_map
lazy from speechseq.runtime.device import Device

# The input of the Whisper encoder, which all recognizers built on that encoder share.
ENCODER_INFO = RecognizerInfo(
    name="the Whisper encoder",
    frame_shift_s=to_seconds(ENCODER_HOP),
    frames_per_block=ENCODER_FRAMES_PER_EMBEDDING_FRAME,
    # The cost of attention is quadratic in the duration, while the share of padding falls with it.
    max_chunk_duration_s=18.0,
    features=FeatureExtractor(MEL_BIN_COUNT, compute_log_mel),
)


def create_whisper_models(encoder: RecognitionEncoder, first_pass: FirstPass) -> AcousticModels:
    return AcousticModels(
        lambda chunk: encoder(chunk.compute_features(ENCODER_INFO.features)).features, first_pass
    )


class HybridRecognizer(Recognizer):
    """Pass 1 alone, in English: the hybrid RNN-HMM/CTC decoder, or one of the CTC searches."""

    default_decoder: ClassVar[DecoderName] = "hybrid"

    def __init__(
        self, options: RecognitionOptions, threads: int, models: AcousticModels | None = None
    ) -> None:
        """Load the models, unless another recognizer shares its `models`."""
        self.info = self.get_info(options)
        self._options, self._threads = options, threads
        self._decoder_name = options.decoder or self.default_decoder
        self._models = models or self._load_models()
        self.speech_model = self._models.speech_model

    @classmethod
    def is_selected(cls, options: RecognitionOptions) -> bool:
        return not options.is_joint

    @classmethod
    def supports_checkpoint(cls, options: RecognitionOptions) -> bool:
        return not options.model or WhisperCheckpoint(options.model).supports_acoustic_model

    @classmethod
    def get_info(cls, options: RecognitionOptions) -> RecognizerInfo:
        return replace(
            ENCODER_INFO,
            name="pass 1",
            options=frozenset(
                {"--passes 1", "--decoder", "--hotwords", "--lexicon", "--lm"}
                | {"--model", "--weights"}
            ),
            languages=("en",),
            hint="that needs --passes 2",
        )

    @classmethod
    def get_fingerprint_fields(cls, options: RecognitionOptions) -> dict[str, object]:
        return {
            "passes": False,  # whether there is a second pass
            "accurate": False,
            "decoder": options.decoder or cls.default_decoder,
            "model": resolve_whisper_checkpoint(options.model).cache_key,
            "weights": Path(options.weights or ACOUSTIC_WEIGHTS),
            "ranges": get_ranges_path(RECOGNITION_ENCODER),
        }

    def recognize_chunks(self, chunks: ChunkStream, threads: int) -> Iterator[list[Segment]]:
        return ordered_map(
            lambda chunk: self._decode_chunk(chunk) if chunk else [], chunks, threads
        )

    def with_decoder(self, decoder: DecoderName) -> Self:
        self.info.validate_options(RecognitionOptions(decoder=decoder))
        recognizer = type(self)(self._options, self._threads, self._models)
        recognizer._decoder_name = decoder
        return recognizer

    def _load_models(self) -> AcousticModels:
        options = self._options
        vocabulary = UserVocabulary.from_options(options)
        device = Device.from_name(options.device, self._threads)
        # Of the default checkpoint, pass 1 needs only the encoder.
        checkpoint = WhisperCheckpoint(options.model) if options.model else None
        weights_path = Path(options.weights) if options.weights else None
        first_pass = FirstPass(RECOGNITION_ENCODER, weights_path, device, vocabulary)
        with ThreadPoolExecutor(1) as executor:  # numba initializes while the encoder loads
            executor.submit(first_pass.warm_up, self._decoder_name)
            return create_whisper_models(RecognitionEncoder(device, checkpoint), first_pass)

    def _decode_chunk(self, chunk: AudioChunk) -> list[Segment]:
        encode, first_pass, _ = self._models
        result = first_pass.decode_chunk(chunk, encode(chunk), self._decoder_name)
        words = drop_noise_words(chunk, first_pass.format_words(result))
        words = apply_script(words, self._options.chinese_script)
        return build_segments(words, chunk, SEGMENT_PAUSE_S, self._options.custom_language or "en")
