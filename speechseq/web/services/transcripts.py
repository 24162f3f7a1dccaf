"""Serialize a recording's transcript as lines of timed words."""

from contextlib import closing
from functools import lru_cache

from speechseq.core.transcript import Segment
from speechseq.index.catalog import Catalog, CatalogEntry
from speechseq.index.reader import IndexReader
from speechseq.web.schemas import Line

TRANSCRIPT_CACHE_SIZE = 8  # one hour of speech takes 2 MB


def has_transcripts(reader: IndexReader) -> bool:
    with reader.open_transcripts() as transcripts:
        return bool(transcripts and transcripts.list_keys())


def read_transcript_lines(
    reader: IndexReader, entry: CatalogEntry, start: float, end: float
) -> list[Line]:
    """Return the lines that overlap `start` to `end`, in seconds, sorted by start time."""
    with reader.open_transcripts() as transcripts:
        if not transcripts:
            return []
        with closing(reader.database.reconnect()) as database:  # a connection for this thread
            key = transcripts.find_key(Catalog(database), entry.real_path, entry.digest)
        source = transcripts.get_source(key)
    return [
        Line(
            track=track,
            channel=segment.channel,
            speaker=segment.speaker,
            start=round(segment.start, 3),
            end=round(segment.end, 3),
            words=split_timed_words(segment),
        )
        for track, segment in _read_sorted_segments(reader, key, source)
        if segment.start < end and start < segment.end
    ]


def split_timed_words(segment: Segment) -> list[tuple[str, float, float]]:
    """Split the text before each word, as (text, start, end). Separators join the earlier word."""
    word_offsets = enumerate(segment.iter_word_offsets())
    word_starts = [
        (offset if i else 0, word.start, word.end) for i, (word, offset, _) in word_offsets
    ]
    word_starts = word_starts or [(0, segment.start, segment.end)]
    end_offsets = [offset for offset, *_ in word_starts[1:]] + [len(segment.text)]
    return [
        (segment.text[offset:end_offset], round(start, 3), round(end, 3))
        for (offset, start, end), end_offset in zip(word_starts, end_offsets, strict=True)
    ]


@lru_cache(TRANSCRIPT_CACHE_SIZE)
def _read_sorted_segments(reader: IndexReader, key: str, _source: str) -> list[tuple[int, Segment]]:
    """Return (track index, segment) pairs. `_source` invalidates the cache after a correction."""
    with reader.open_transcripts() as transcripts:
        tracks = transcripts.read_tracks(key) if transcripts else []
    pairs = [
        (track_index, segment) for track_index, track in enumerate(tracks) for segment in track
    ]
    return sorted(pairs, key=lambda pair: pair[1].start)
