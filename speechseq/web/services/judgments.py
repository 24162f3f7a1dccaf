"""Store and serialize relevance judgments, which the API calls marks."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, count
from pathlib import PurePath

from speechseq.api.index import Index
from speechseq.core.hits import Mark, fold_term, normalize_term
from speechseq.index.judgments import find_clip_term, put_clip_term
from speechseq.web import schemas
from speechseq.web.services.recordings import (
    describe_recording,
    find_entry_by_path,
    get_entry_by_id,
    get_recording_path,
)


class ClipTerms:
    """Chooses default terms for query clips, so that two clips never share one by file name."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}  # by folded term, for clips that may have no marks yet

    def choose_term(self, index: Index, file_name: str, digest: str) -> str:
        """Return the term of the clip's earlier marks, or else the first unused `stem (n)`."""
        if term := find_clip_term(index.store, digest):
            return term
        used = {fold_term(mark.term) for mark in index.marks()}
        used |= {key for key, owner in self._digests.items() if owner != digest}
        stem = normalize_term(PurePath(file_name).stem) or "clip"
        candidates = chain([stem], (f"{stem} ({number})" for number in count(2)))
        term = next(term for term in candidates if fold_term(term) not in used)
        self._digests[fold_term(term)] = digest
        return term


def save_judgment(index: Index, marking: schemas.Marking) -> None:
    """Store or delete a judgment, and associate the query clip with its term."""
    path = get_recording_path(index, get_entry_by_id(index, marking.recording))
    mark = Mark(
        marking.term, path, marking.channel, marking.start, marking.end, bool(marking.is_right)
    )
    index.mark(marking.term, mark, marking.is_right)
    if marking.clip_digest and marking.is_right is not None:
        put_clip_term(index.store, marking.clip_digest, marking.term)


def serialize_judgments(index: Index, marks: Sequence[Mark]) -> list[schemas.Place]:
    return [
        schemas.Place(
            recording=describe_recording(index, entry),
            channel=mark.channel,
            start=mark.start,
            end=mark.end,
            is_right=mark.is_right,
        )
        for mark in marks
        if (entry := find_entry_by_path(index, mark.path))
    ]


def summarize_terms(marks: Sequence[Mark]) -> list[schemas.Term]:
    counts = Counter((mark.term, mark.is_right) for mark in marks)
    return [
        schemas.Term(term=term, right=counts[term, True], wrong=counts[term, False])
        for term in sorted({term for term, _ in counts}, key=fold_term)
    ]
