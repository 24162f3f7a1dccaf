"""Search recordings by spoken example, and transcribe them, offline."""

lazy from speechseq.api.index import Index
lazy from speechseq.api.tagger import Tagger
lazy from speechseq.api.transcriber import Transcriber, align, transcribe
lazy from speechseq.core.hits import Example, Hit, Mark
lazy from speechseq.core.report import Report
lazy from speechseq.core.transcript import Disagreement, Segment, Transcript, Word
lazy from speechseq.errors import InputError, SpeechseqError

__version__ = "0.4.0"
__all__ = [
    "Disagreement",
    "Example",
    "Hit",
    "Index",
    "InputError",
    "Mark",
    "Report",
    "Segment",
    "SpeechseqError",
    "Tagger",
    "Transcriber",
    "Transcript",
    "Word",
    "align",
    "transcribe",
]
