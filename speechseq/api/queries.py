"""Collection of search queries from audio clips, directories and annotation tiers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from speechseq.core.hits import Example
from speechseq.errors import InputError, OptionError, collect_errors
from speechseq.filesystem.scanning import find_recordings
from speechseq.formats.annotations.document import EXTENSIONS, select_tier
from speechseq.formats.annotations.linked_media import (
    find_media,
    find_origin_ms,
    select_timed_annotations,
)
from speechseq.formats.annotations.loader import open_document


class QueryGroup(NamedTuple):
    """The spoken examples of one term, named by a clip path or an annotation text."""

    name: Path | str
    examples: list[Example]


@dataclass(frozen=True)
class QueryOptions:
    """The options of `speechseq search` that select the queries."""

    at: tuple[float, float] | None = None
    channel: int | None = None
    together: bool = False
    tier: str | None = None
    labels: Sequence[str] = ()
    media: Path | None = None

    def collect_queries(
        self,
        paths: Sequence[Path],
        list_indexed_paths: Callable[[], Sequence[Path]],
        on_failure: Callable[[InputError], None],
    ) -> list[QueryGroup]:
        """Return one query per clip and per distinct annotation text, or one if `together`.

        `list_indexed_paths` is called only to locate the missing media of an annotation file.
        """
        documents = [path for path in paths if path.suffix.lower() in EXTENSIONS]
        if self.at and documents:
            raise OptionError("--at applies only to audio queries, not to ELAN or Praat files")
        if not documents and (self.tier or self.labels or self.media):
            raise OptionError("--tier, --label and --media require an ELAN or Praat file")
        clips = find_recordings([path for path in paths if path not in documents], on_failure)
        queries = [
            QueryGroup(clip.path, [Example(clip.path, self.at, self.channel)]) for clip in clips
        ]
        examples_by_text: dict[str, list[Example]] = {}
        for path in documents:
            with collect_errors(path, on_failure):
                for text, example in self._read_examples(path, list_indexed_paths, on_failure):
                    examples_by_text.setdefault(text, []).append(example)
        queries += [QueryGroup(*pair) for pair in examples_by_text.items()]
        if self.together and queries:
            return [QueryGroup(queries[0].name, [e for query in queries for e in query.examples])]
        return queries

    def _read_examples(
        self,
        path: Path,
        list_indexed_paths: Callable[[], Sequence[Path]],
        on_failure: Callable[[InputError], None],
    ) -> list[tuple[str, Example]]:
        document = open_document(path)
        requested_labels = {_normalize_label(label) for label in self.labels}
        tier = [
            a
            for a in select_tier(document, self.tier)
            if not requested_labels or _normalize_label(a.text) in requested_labels
        ]
        if not tier:
            raise InputError(path, f"its tier has no label {' or '.join(map(repr, self.labels))}")
        if self.media:
            origin_ms = find_origin_ms(document, self.media)
            media = self.media, document.media[0].origin_ms if origin_ms is None else origin_ms
        elif linked_media := next(find_media(document, []), None) or next(
            find_media(document, list_indexed_paths()), None
        ):
            media = linked_media
        else:
            raise InputError(path, "its recording cannot be found; specify it with --media")
        recording, origin_ms = media
        return [
            (normalize("NFC", text), Example(recording, span, self.channel))
            for text, span in select_timed_annotations(document, tier, origin_ms, on_failure)
        ]


def _normalize_label(text: str) -> str:
    return " ".join(normalize("NFC", text).casefold().split())
