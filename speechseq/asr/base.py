"""The `Recognizer` protocol, and the capabilities that a recognizer declares."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from speechseq.asr.options import RecognitionOptions
from speechseq.core.transcript import Segment
from speechseq.errors import OptionError
from speechseq.options import DecoderName
lazy from speechseq.asr.chunking import AudioChunk, pack_segments
lazy from speechseq.asr.neural_vad import SpeechModel, detect_speech
lazy from speechseq.audio.buffers import SpeechSegment
lazy from speechseq.core.arrays import FloatArray

type ChunkStream = Iterable[AudioChunk | None]  # None marks the end of a recording


@dataclass(frozen=True)
class FeatureExtractor:
    """The input features of a recognizer.

    Attributes:
        dimension: Number of features in a row, such as mel bins.
        compute: Maps 16 kHz samples and `dimension` to an array of shape (rows, dimension).
    """

    dimension: int
    compute: Callable[[FloatArray, int], FloatArray]

    def __call__(self, samples: FloatArray) -> FloatArray:
        return self.compute(samples, self.dimension)


@dataclass(frozen=True, kw_only=True)
class RecognizerInfo:
    """The input that a recognizer needs, and the options that it supports.

    Attributes:
        name: Identifies the recognizer in error messages.
        frame_shift_s: Duration of an encoder frame, the unit of word times.
        frames_per_block: A chunk is made of whole blocks of this many encoder frames.
        max_chunk_duration_s: Upper bound on the audio in one chunk.
        features: The feature extractor.
        options: Supported options, spelled as on the command line. "--decoder" admits every
            value of that option, and "--decoder ctc" admits that value only.
        languages: Supported language codes; None if they are unknown until the model is loaded.
        hint: Advice that follows the error about an unsupported option.
        option_hints: Advice that replaces `hint` for particular options.
    """

    name: str
    frame_shift_s: float
    frames_per_block: int = 1
    max_chunk_duration_s: float
    features: FeatureExtractor
    options: frozenset[str] = frozenset()
    languages: tuple[str, ...] | None = None
    hint: str = ""
    option_hints: Mapping[str, str] = field(default_factory=dict)

    def pack_chunks(self, segments: Iterable[SpeechSegment]) -> Iterator[AudioChunk]:
        """Pack the speech segments of one recording into chunks for this recognizer."""
        return pack_segments(
            segments, self.max_chunk_duration_s, self.frame_shift_s, self.frames_per_block
        )

    def validate_options(self, options: RecognitionOptions) -> None:
        """Raise `OptionError` for the first unsupported option or language in `options`."""
        for option, value in options.get_requested_options().items():
            argument = option if value is None else f"{option} {value}"
            if self.options.isdisjoint([option, argument]):
                raise self._create_error(option, f"does not support {argument}")
        if self.languages is None:
            return
        if unsupported := [code for code in options.languages if code not in self.languages]:
            supported = " ".join(sorted(self.languages))
            problem = f"has no language {unsupported[0]!r} (--language accepts: {supported})"
            raise self._create_error("--language", problem)

    def _create_error(self, option: str, problem: str) -> OptionError:
        hint = self.option_hints.get(option, self.hint)
        return OptionError(f"{self.name} {problem}; {hint}" if hint else f"{self.name} {problem}")


class Recognizer(Protocol):
    """A speech recognizer. Subclass it to inherit the default methods.

    The registry imports every recognizer and calls its class methods in order to validate options
    and to skip finished recordings. So a recognizer's module imports its networks lazily, and only
    the constructor loads them.
    """

    info: RecognizerInfo
    speech_model: SpeechModel | None = None  # a neural VAD, which `create_chunks` applies

    def __init__(self, options: RecognitionOptions, threads: int) -> None:
        """Load the models for `options`, which the registry has validated."""

    @classmethod
    def is_selected(cls, options: RecognitionOptions) -> bool:
        """Return whether `options` ask for this recognizer, without downloading anything."""

    @classmethod
    def supports_checkpoint(cls, options: RecognitionOptions) -> bool:
        """Return whether this recognizer can run `options.model`, which may be downloaded.

        If not, the registry tries the next selected recognizer. The fingerprint is computed
        without this check, so both must supply the same fingerprint fields.
        """
        return True

    @classmethod
    def get_info(cls, options: RecognitionOptions) -> RecognizerInfo:
        """Return the capabilities that are known before the models are loaded."""

    @classmethod
    def get_fingerprint_fields(cls, options: RecognitionOptions) -> dict[str, object]:
        """Return JSON values that identify the models and the decoding method.

        A `Path` stands for the content of its file. Any change to the keys or the values makes
        all stored transcripts of this recognizer out of date.
        """

    def create_chunks(
        self, segments: Iterable[SpeechSegment], threads: int
    ) -> Iterator[AudioChunk]:
        """Return the chunks to recognize, given one recording's segments from the energy VAD."""
        if self.speech_model:
            segments = detect_speech(segments, self.speech_model, threads)
        return self.info.pack_chunks(segments)

    def recognize_chunks(self, chunks: ChunkStream, threads: int) -> Iterator[list[Segment]]:
        """Yield one list of segments for each item of `chunks`, in order; it is empty for None.

        `chunks` is consumed incrementally. A segment without text marks speech without words.
        """

    def with_decoder(self, decoder: DecoderName) -> Recognizer:
        """Return a single-pass recognizer that uses `decoder` and shares the loaded models."""
        raise OptionError(f"{self.info.name} has no choice of decoder, got decoder={decoder!r}")
