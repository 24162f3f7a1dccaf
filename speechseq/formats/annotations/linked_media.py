"""Find the recording of an ELAN or Praat file, and map annotations to its timeline."""

import errno
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from speechseq.core.timing import Span
from speechseq.errors import InputError
from speechseq.filesystem.paths import is_file
from speechseq.formats.annotations.document import Annotation, AnnotationDocument, MediaLink

# A link that was written by another user, or on another system, is expected to fail with these.
FOREIGN_LINK_ERRNOS = (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.EINVAL)
MAX_REPORTED_INTERVALS = 10


def find_media(document: AnnotationDocument, indexed: Sequence[Path]) -> Iterator[tuple[Path, int]]:
    """Yield each linked recording and its `origin_ms`. A broken link is looked up in `indexed`."""
    for link in document.media:
        if path := _find_first_file(link.candidate_paths) or _find_by_name(link, indexed):
            yield path.resolve(), link.origin_ms


def _find_first_file(candidates: Sequence[Path]) -> Path | None:
    """Raise on an I/O error, after which the next candidate could be another recording."""
    for path in candidates:
        try:
            if is_file(path):
                return path
        except OSError as error:
            if error.errno not in FOREIGN_LINK_ERRNOS:
                raise InputError.from_os_error(path, error) from error
    return None


def _find_by_name(link: MediaLink, indexed: Sequence[Path]) -> Path | None:
    """Return the recording with the linked name, or None if that is ambiguous.

    Among several, the longest common suffix of parent directories decides, which handles a
    network share that is mounted elsewhere.
    """

    def count_shared_directories(path: Path) -> int:
        pairs = (
            zip(path.parent.parts[::-1], candidate.parent.parts[::-1], strict=False)
            for candidate in link.candidate_paths
        )
        return max(len([*takewhile(lambda pair: pair[0] == pair[1], zipped)]) for zipped in pairs)

    names = {candidate.name.casefold() for candidate in link.candidate_paths}
    counts = {
        path: count_shared_directories(path)
        for path in indexed
        if names & {path.name.casefold(), path.stem.casefold()}
    }
    best = [path for path, count in counts.items() if count == max(counts.values())]
    return best[0] if len(best) == 1 else None


def find_origin_ms(document: AnnotationDocument, recording: Path) -> int | None:
    """Return the time origin of the link to `recording`, or 0 if `document` has no links.

    Links match by file name, or else by stem. Returns None if none matches, or if a link leads to
    a file of the same name but a different size.
    """
    for link in document.media:
        linked_path = _find_first_file(link.candidate_paths) or recording
        is_comparable = linked_path.name == recording.name and _find_first_file([recording])
        if is_comparable and linked_path.stat().st_size != recording.stat().st_size:
            return None
    for is_match in (
        lambda path: path.name.casefold() == recording.name.casefold(),
        lambda path: path.stem.casefold() == recording.stem.casefold(),
    ):
        for link in document.media:
            if any(map(is_match, link.candidate_paths)):
                return link.origin_ms
    return None if document.media else 0


def select_timed_annotations(
    document: AnnotationDocument,
    annotations: Sequence[Annotation],
    origin_ms: int,
    on_error: Callable[[InputError], None],
) -> list[tuple[str, Span]]:
    """Return the text and span of each annotation. Report those without audio in one error."""
    spans = [
        (annotation.text, get_annotation_span(annotation, origin_ms)) for annotation in annotations
    ]
    if empty := [f"{text!r} at {span.start:g} s" for text, span in spans if span.end <= span.start]:
        examples = ", ".join(empty[:MAX_REPORTED_INTERVALS])
        if len(empty) > MAX_REPORTED_INTERVALS:
            examples += f" and {len(empty) - MAX_REPORTED_INTERVALS} more"
        on_error(
            InputError(document.path, f"skipped empty intervals, which have no audio: {examples}")
        )
    return [(text, span) for text, span in spans if span.start < span.end]


def get_annotation_span(annotation: Annotation, origin_ms: int) -> Span:
    """Return the span in the recording. It is clipped at time 0, so it may be empty."""
    return Span(*(max(0, time_ms + origin_ms) / 1000 for time_ms in annotation[:2]))
