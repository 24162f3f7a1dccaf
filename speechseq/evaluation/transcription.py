"""Transcription error rates. A recording without a transcript counts entirely as deletions."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import jiwer
from whisper_normalizer.english import EnglishTextNormalizer

from speechseq.asr.options import RecognitionOptions
from speechseq.core.report import Report
from speechseq.core.transcript import Transcript
from speechseq.formats.datasets import Label
from speechseq.models.checkpoint import read_metadata
from speechseq.text.alphabet import Alphabet
from speechseq.text.error_rates import compute_error_counts
lazy from speechseq.api.transcriber import Transcriber


@dataclass(frozen=True)
class TranscriptionMetrics:
    word_error_rate: float
    substitutions: int
    deletions: int
    insertions: int
    word_count: int
    recording_count: int

    def to_dict(self) -> dict[str, float]:
        """Return the object that `evaluate transcribe -f json` prints."""
        return {
            "word_error_rate": self.word_error_rate,
            "substitutions": self.substitutions,
            "deletions": self.deletions,
            "insertions": self.insertions,
            "n_words": self.word_count,
            "n_recordings": self.recording_count,
        }


def evaluate_transcription(
    labels: Sequence[Label], options: RecognitionOptions, report: Report
) -> dict[str, float]:
    """Transcribe the recordings of `labels`, and return the error rates by their JSON keys."""
    paths = [label.path for label in labels]
    transcripts = Transcriber(**asdict(options)).transcribe(*paths, report=report)
    if options.custom_language:
        return compute_custom_model_metrics(labels, transcripts, Path(str(options.weights)))
    return compute_english_metrics(labels, transcripts).to_dict()


def compute_english_metrics(
    labels: Sequence[Label], transcripts: Iterable[Transcript]
) -> TranscriptionMetrics:
    """Compute the WER after applying Whisper's English normalizer to references and hypotheses."""
    normalize = EnglishTextNormalizer()
    alignment = jiwer.process_words(
        [normalize(label.text.replace("\u2019", "'")) for label in labels],
        [normalize(text) for text in _get_hypotheses(labels, transcripts)],
    )
    word_count = alignment.hits + alignment.substitutions + alignment.deletions
    return TranscriptionMetrics(
        alignment.wer,
        alignment.substitutions,
        alignment.deletions,
        alignment.insertions,
        word_count,
        len(labels),
    )


def compute_custom_model_metrics(
    labels: Sequence[Label], transcripts: Iterable[Transcript], weights_path: Path
) -> dict[str, float]:
    """Compute error rates with the text normalization of the custom model's alphabet."""
    alphabet = Alphabet.from_dict(read_metadata(weights_path)["alphabet"])
    references = [label.text for label in labels]
    return compute_error_counts(alphabet, references, _get_hypotheses(labels, transcripts)).rates


def _get_hypotheses(labels: Sequence[Label], transcripts: Iterable[Transcript]) -> list[str]:
    texts = {transcript.path.resolve(): transcript.text for transcript in transcripts}
    return [texts.get(label.path.resolve(), "") for label in labels]
