"""Reading of a user's transcript file, with word timestamps from the best available source."""

import json
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from speechseq.core.transcript import Segment, Transcript, Word
from speechseq.errors import InputError
from speechseq.filesystem.text_files import read_lines
from speechseq.formats.annotations.document import (
    EXTENSIONS,
    HITS_TIER,
    Annotation,
    AnnotationDocument,
)
from speechseq.formats.annotations.linked_media import find_origin_ms, get_annotation_span
from speechseq.formats.annotations.loader import open_document
from speechseq.formats.transcript.readers import (
    NOT_JSON,
    is_blank_transcript,
    parse_source,
    read_cues,
    read_reference_lines,
    read_transcript,
)
from speechseq.hashing import compute_digest, compute_file_digest
from speechseq.limits import MAX_RECORD_CHARACTERS
from speechseq.text.tokenization import UNKNOWN_LANGUAGE, extract_terms
lazy from speechseq.text.alignment.aligner import align_text
lazy from speechseq.text.alignment.validation import is_plausible_transcript

TRANSCRIPT_EXTENSIONS = (".json", ".txt", ".srt", ".vtt", *EXTENSIONS)


class NoTranscriptError(InputError):
    """A file is named like a transcript but is not one, such as an archive catalog record."""


class MissingTimestampsError(InputError):
    """A plain text has no recognized words from which to take timestamps."""


def compute_transcript_digest(path: Path) -> str:
    """Return a digest of `path` that ignores hit tiers, or "" if it has only hit tiers."""
    if path.suffix.lower() == ".json":
        text = "".join(read_lines(path, MAX_RECORD_CHARACTERS))
        if text.strip() and '"segments"' not in text:
            raise NoTranscriptError(path, NOT_JSON)
    if path.suffix.lower() not in EXTENSIONS:
        return compute_file_digest(path)
    document = open_document(path)
    tiers = _select_user_tiers(document)
    return (
        compute_digest(json.dumps([tiers, [m.origin_ms for m in document.media]])) if tiers else ""
    )


def read_tracks(
    path: Path,
    recording: Path,
    sibling_paths: Sequence[Path],
    recognized_segments: Sequence[Segment],
    *,
    is_trusted: bool = True,
    on_warning: Callable[[InputError], None] = lambda _: None,
) -> list[list[Segment]]:
    """Read the transcript file `path` as lists of segments: one per tier, or a single list.

    Args:
        path: The transcript file.
        recording: The audio file, to which an ELAN or Praat file must be linked.
        sibling_paths: The recording's transcript files. A JSON file among them provides the word
            timestamps for corrected text.
        recognized_segments: Provides the word timestamps if no JSON file does.
        is_trusted: If False, plain text must be similar to the timed words.
        on_warning: Called for each tier with zero-length annotations, which are skipped.
    """
    extension = path.suffix.lower()
    if extension in EXTENSIONS:
        return list(_read_tiers(path, recording, on_warning))
    if is_blank_transcript(path):
        return []
    if extension == ".json":
        segments = read_transcript(path).segments
        return [
            [aligned for original in segments for aligned in _align_segment(original, [original])]
        ]
    timed_segments = recognized_segments
    for json_path in (sibling for sibling in sibling_paths if sibling.suffix.lower() == ".json"):
        with suppress(InputError):
            timed_segments = read_transcript(json_path).segments
    if extension != ".txt":
        return [list(_align_cues(read_cues(path), timed_segments))]
    return [_align_plain_text(path, timed_segments, is_trusted)]


def _align_plain_text(
    path: Path, timed_segments: Sequence[Segment], is_trusted: bool
) -> list[Segment]:
    lines = [line.text for line in read_reference_lines(path)]
    if any(segment.words for segment in timed_segments) and not (
        is_trusted or is_plausible_transcript(lines, timed_segments)
    ):
        raise NoTranscriptError(
            path, "does not match the recognized speech; if it is correct, run `speechseq align`"
        )
    if segments := _align_lines(lines, timed_segments):
        return segments
    raise MissingTimestampsError(
        path, "has no timestamps; add --transcribe, or run `speechseq align`"
    )


def _align_lines(lines: list[str], timed_segments: Sequence[Segment]) -> list[Segment]:
    """Align `lines` to the words of `timed_segments`. Return [] if there are no such words."""
    old_terms = extract_terms(
        " ".join(word.word for segment in timed_segments for word in segment.words), ""
    )
    if not old_terms or old_terms == (new_terms := extract_terms(" ".join(lines), "")):
        return list(timed_segments) if old_terms else []
    if not new_terms:
        return [replace(timed_segments[0], text="", words=[])]
    aligned = align_text(lines, Transcript(Path(), timed_segments[-1].end, list(timed_segments)))
    # A user has verified these words, so their confidence is 1.
    nonempty = (segment for segment in aligned.segments if segment.words)
    return [replace(s, words=[replace(w, confidence=1) for w in s.words]) for s in nonempty]


def _align_segment(segment: Segment, timed_segments: Sequence[Segment]) -> list[Segment]:
    """Give the text of `segment` the word timestamps of `timed_segments`, if it has any."""
    aligned = _align_lines([" ".join(segment.text.split())], timed_segments)
    return [replace(part, speaker=segment.speaker) for part in aligned] or [segment]


def _align_cues(cues: Iterator[Segment], timed_segments: Sequence[Segment]) -> Iterator[Segment]:
    """Align each cue to the recognized words whose midpoints lie within the cue."""

    def get_midpoint(pair: tuple[Word, Segment]) -> float:
        return (pair[0].start + pair[0].end) / 2

    pairs = sorted(
        ((word, segment) for segment in timed_segments for word in segment.words), key=get_midpoint
    )
    is_multichannel = len({segment.channel for segment in timed_segments}) > 1
    for cue in cues:
        if cue.words and len({word.start for word in cue.words}) == len(cue.words):
            yield cue  # the file has a timestamp for each word
            continue
        cue_pairs = pairs[
            bisect(pairs, cue.start, key=get_midpoint) : bisect(pairs, cue.end, key=get_midpoint)
        ]
        channel_pairs = [
            pair for pair in cue_pairs if pair[1].channel == cue.channel or not is_multichannel
        ]
        word_segments = [
            replace(segment, text=word.word, words=[word]) for word, segment in channel_pairs
        ]
        yield from _align_segment(cue, word_segments)


def _select_user_tiers(document: AnnotationDocument) -> dict[str, list[Annotation]]:
    """Return the nonempty tiers, except those for hits and disagreements."""
    return {
        name: annotations
        for name, tier in document.tiers.items()
        if not name.startswith(HITS_TIER) and not name.endswith(" disagreements")
        if (annotations := [annotation for annotation in tier if annotation.text.strip()])
    }


def _read_tiers(
    path: Path, recording: Path, on_warning: Callable[[InputError], None]
) -> Iterator[list[Segment]]:
    """Yield the segments of each tier, including glosses. A tier name may give the channel."""
    document = open_document(path)
    origin_ms = find_origin_ms(document, recording)
    if origin_ms is None:
        raise InputError(path, f"is not linked to {recording}")
    tiers = _select_user_tiers(document)
    for name, tier in tiers.items():
        source = name.removesuffix(" words")
        channel, speaker = parse_source(source)
        if not {source, f"{source} words"} <= tiers.keys():  # the two tiers that `align` writes
            speaker = None
        segments = [
            Segment(
                *get_annotation_span(annotation, origin_ms),
                channel or 0,
                UNKNOWN_LANGUAGE,
                annotation.text,
                [],
                speaker=speaker,
            )
            for annotation in tier
        ]
        if empty := [segment for segment in segments if segment.end <= segment.start]:
            example = f"{empty[0].text[:40]!r} at {empty[0].start:g} s"
            cause = f"tier {name!r} has annotations of no length: {len(empty)}, such as {example}"
            on_warning(InputError(path, cause))
        yield [segment for segment in segments if segment.end > segment.start]
