"""Warnings about transcripts that need a manual check."""

from collections import Counter

from speechseq.core.report import Diagnostic
from speechseq.core.transcript import LOW_CONFIDENCE, Segment, Transcript


def diagnose_transcript(transcript: Transcript, empty_segments: list[Segment]) -> list[Diagnostic]:
    """Return warnings for speech without words, an uncertain language, and low confidence.

    `empty_segments` are the speech segments for which the recognizer emitted no words.
    """
    path, diagnostics = transcript.path, []
    if empty_segments:
        diagnostics.append(Diagnostic(path, "omission", _format_extent(empty_segments)))
    if uncertain_segments := transcript.unsure_segments:
        language_counts = Counter(segment.language for segment in uncertain_segments)
        languages = ", ".join(code for code, _ in language_counts.most_common(3))
        cause = f"{_format_extent(uncertain_segments)}, written as {languages}"
        diagnostics.append(Diagnostic(path, "language", cause))
    if (confidence := transcript.confidence) is not None and confidence < LOW_CONFIDENCE:
        diagnostics.append(Diagnostic(path, "confidence", f"{confidence:.2f}"))
    return diagnostics


def _format_extent(segments: list[Segment]) -> str:
    duration_s = sum(segment.end - segment.start for segment in segments)
    return f"{duration_s:.1f} s, first at {segments[0].start:.1f} s"
