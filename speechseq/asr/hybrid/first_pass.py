"""Pass 1: runs the acoustic model on encoder features, and decodes its posteriors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from torch import nn

from speechseq.asr.chunking import AudioChunk
from speechseq.asr.ctc.posteriors import DecodedWord, Posteriors
from speechseq.asr.decoding_options import CtcDecodingOptions, HybridDecodingOptions
from speechseq.asr.hybrid.biasing import PronunciationLexicon, customize_decoder
from speechseq.asr.hybrid.custom_decoder import (
    CUSTOM_STATE_COUNT,
    CustomCtcDecoder,
    CustomLanguageModel,
)
from speechseq.asr.hybrid.decoder import HybridDecoder, extract_confidence_features
from speechseq.asr.neural_vad import SpeechModel
from speechseq.asr.postprocessing import TimedWord
from speechseq.asr.word_lists import UserVocabulary
from speechseq.core.arrays import FloatArray, sigmoid
from speechseq.lm.decoding_graph import load_english_graph
from speechseq.models.checkpoint import ACOUSTIC_WEIGHTS, FASTCONFORMER_ACOUSTIC_WEIGHTS, Weights
from speechseq.models.loading import create_trained_session
from speechseq.models.pretrained import FASTCONFORMER, EncoderSpec
from speechseq.options import DecoderName
from speechseq.runtime.base import InputSpec, OutputSpec, Signature
from speechseq.runtime.device import Device
from speechseq.text.units import SILENCE
lazy from speechseq.models.acoustic import AcousticNetwork

# A segment has speech if at least `MIN_SPEECH_FRAMES` have a log posterior of silence below the
# threshold. In trials, music, tones and noises had none, and speech in 58 languages had at least 6.
MIN_SPEECH_FRAMES, SILENCE_LOG_POSTERIOR_THRESHOLD = 3, -3.0
WARM_UP_FRAMES = 4


class FirstPassResult(NamedTuple):
    """The output of pass 1 for one chunk."""

    posteriors: Posteriors
    words: list[DecodedWord]
    confidences: FloatArray  # shape (words,)
    is_speech: NDArray[np.bool_]  # shape (frames,)

    def select_frames(self, is_kept: NDArray[np.bool_]) -> FirstPassResult:
        """Return the result without speech and words in the other frames."""
        has_center = [is_kept[(word.start_frame + word.end_frame) // 2] for word in self.words]
        words, confidences = list(compress(self.words, has_center)), self.confidences[has_center]
        return FirstPassResult(self.posteriors, words, confidences, self.is_speech & is_kept)

    def slice_frames(self, start: int, end: int) -> FirstPassResult:
        """Return the result for a frame range, with the words that are centered in it."""
        indices = [
            index
            for index, word in enumerate(self.words)
            if start <= (word.start_frame + word.end_frame) / 2 < end
        ]
        words = [
            replace(
                word,
                start_frame=max(word.start_frame, start) - start,
                end_frame=min(word.end_frame, end) - start,
            )
            for word in map(self.words.__getitem__, indices)
        ]
        posteriors = Posteriors(*(scores[start:end] for scores in self.posteriors))
        return FirstPassResult(
            posteriors, words, self.confidences[indices], self.is_speech[start:end]
        )


class FirstPass:
    """The acoustic model with its decoder and its word confidence model.

    Args:
        encoder: The encoder that supplies the features.
        weights_path: An acoustic model or a custom recognizer; None selects the shipped model.
        device: Runs the acoustic model.
        vocabulary: The user's hotwords, lexicon and language model.
    """

    def __init__(
        self,
        encoder: EncoderSpec,
        weights_path: Path | None,
        device: Device,
        vocabulary: UserVocabulary,
    ) -> None:
        shipped = FASTCONFORMER_ACOUSTIC_WEIGHTS if encoder == FASTCONFORMER else ACOUSTIC_WEIGHTS
        weights = Weights.load(weights_path or shipped, encoder, "acoustic")
        self._feature_count = encoder.feature_count
        self._confidence_weights = weights.metadata["confidence"]
        ctc_options = CtcDecodingOptions.from_dict(weights.metadata["ctc"])
        self.decoder: HybridDecoder | CustomCtcDecoder
        self.pronunciations: PronunciationLexicon | None = None  # only with a user vocabulary
        self._narrow_decoder: HybridDecoder | None = None
        if "alphabet" in weights.metadata:
            self.decoder = CustomCtcDecoder.from_language_model(
                CustomLanguageModel.from_weights(weights), ctc_options, vocabulary.hotwords
            )
            output_sizes = [len(self.decoder.alphabet.letters), CUSTOM_STATE_COUNT]
        else:
            output_sizes = []  # the network's defaults
            hybrid_options = HybridDecodingOptions.from_dict(weights.metadata["hybrid"])
            self.decoder = HybridDecoder(
                load_english_graph(), weights["log_priors"], ctc_options, hybrid_options
            )
            if any(vocabulary):
                self.pronunciations = PronunciationLexicon(self.decoder.graph)
                self.decoder = customize_decoder(self.decoder, self.pronunciations, *vocabulary)
            else:
                self._narrow_decoder = replace(
                    self.decoder,
                    ctc_options=ctc_options.with_narrow_beam(),
                    hybrid_options=hybrid_options.with_narrow_beam(),
                )
        signature = Signature(
            [InputSpec("features", (1, -1, self._feature_count))],
            [OutputSpec("letters"), OutputSpec("states")],
        )
        build_module = partial(_build_acoustic_network, encoder, *output_sizes)
        self._session = create_trained_session(
            weights, "acoustic", build_module, signature, device, allow_bf16=True
        )

    def warm_up(self, decoder_name: DecoderName) -> None:
        """Decode a few frames, so that numba loads or compiles the kernels of `decoder_name`."""
        features = np.zeros((WARM_UP_FRAMES, self._feature_count), np.float32)
        self.decoder.decode(self.compute_posteriors(features), decoder_name)

    def compute_posteriors(self, features: FloatArray) -> Posteriors:
        """Run the acoustic model on the encoder features of one chunk, without a batch axis."""
        outputs = self._session.run(features=features[None])
        return Posteriors(outputs["letters"][0], outputs["states"][0])

    def decode_chunk(
        self,
        chunk: AudioChunk,
        features: FloatArray,
        decoder_name: DecoderName,
        *,
        use_narrow_beam: bool = False,
    ) -> FirstPassResult:
        """Run the acoustic model on `features` and decode with `decoder_name`.

        `use_narrow_beam` is for words that only serve to check pass 2. It is ignored when hotwords,
        a lexicon or a language model are set.
        """
        decoder = self._narrow_decoder if use_narrow_beam and self._narrow_decoder else self.decoder
        posteriors = self.compute_posteriors(features)
        in_speech_segment = np.zeros(chunk.frame_count, bool)
        for start, end in pairwise(chunk.segment_offsets):
            is_clear = posteriors.states[start:end, SILENCE] < SILENCE_LOG_POSTERIOR_THRESHOLD
            in_speech_segment[start:end] = is_clear.sum() >= MIN_SPEECH_FRAMES
        words = decoder.decode(posteriors, decoder_name) if in_speech_segment.any() else []
        words = [w for w in words if in_speech_segment[w.start_frame : w.end_frame].any()]
        confidence_features = extract_confidence_features(posteriors, words)
        confidences = sigmoid(confidence_features @ self._confidence_weights[decoder_name])
        is_speech = in_speech_segment & posteriors.is_speech
        return FirstPassResult(posteriors, words, confidences, is_speech)

    def format_words(self, result: FirstPassResult) -> list[TimedWord]:
        """Return the words of `result`, spelled as in the user's vocabulary."""
        return [
            TimedWord(
                ("" if word.is_joined else " ")
                + self.decoder.display_forms.get(word.text, word.text),
                word.start_frame,
                word.end_frame,
                confidence,
            )
            for word, confidence in zip(result.words, result.confidences.tolist(), strict=True)
        ]


class AcousticModels(NamedTuple):
    """Everything that single-pass recognition runs."""

    encode: Callable[[AudioChunk], FloatArray]  # returns the acoustic model's features
    first_pass: FirstPass
    speech_model: SpeechModel | None = None  # a neural VAD


def _build_acoustic_network(encoder: EncoderSpec, *output_sizes: int) -> nn.Module:
    return AcousticNetwork(encoder, *output_sizes)
