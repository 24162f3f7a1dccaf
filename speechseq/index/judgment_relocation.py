"""Relocation of marks to the new times and channels of a reindexed recording.

Before a run replaces a recording, the stored frames around each of its marks are saved in the marks
file as the mark's anchor. After the commit, or when the next writer opens if the run was killed,
the anchor is cross-correlated with the new frames. A mark whose anchor has no close and unique
match is hidden and reported. Its row stays, so indexing the original audio again restores it.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speechseq.core.arrays import ByteArray, FloatArray
from speechseq.core.timing import EMBEDDING_HOP, format_time, to_hops, to_seconds
from speechseq.embedding.frame_codec import FrameCodec
from speechseq.errors import IndexAccessError
from speechseq.filesystem.paths import path_exists
from speechseq.index import judgments
from speechseq.index.catalog import CatalogEntry
from speechseq.index.database import Database
from speechseq.index.judgments import MarkRow
from speechseq.index.layout import MARKS_FILE
from speechseq.index.reader import IndexReader
from speechseq.models.config import FRAME_SIZE
from speechseq.progress import escape_unprintable

CONTEXT_FRAMES = 25  # on each side; it distinguishes two utterances of one word
MIN_CONTEXT_FRAMES = 10  # less speech than this on one side is no evidence
# Tuned on LibriSpeech and a Harper Valley call, cut between two frames, as WAV and MP3. In read
# speech, the same audio had a mean cosine of 0.78 or more, and other audio 0.48 or less.
MIN_SIMILARITY = 0.7
MIN_MARGIN = 0.2  # over the best match at another time; stationary noise reached 0.12
CHANNEL_TOLERANCE = 0.03  # channels that score within this of each other have the same audio
PEAK_FRAMES = 3  # offsets this close to the best belong to the same match
BLOCK_FRAMES = 32  # anchor frames for each matrix product, which bounds memory
ANCHOR_DTYPE = "<f4"


@dataclass(frozen=True)
class PreviousRecording:
    """The indexed recording that an anchor was taken from."""

    real_path: str
    digest: str
    duration_s: float
    recording_id: int
    is_mixed: bool


@dataclass(frozen=True)
class Anchor:
    """The embedding frames by which a mark is found again."""

    start_frame: int  # of the mark
    frames: FloatArray  # the mark's, with CONTEXT_FRAMES before and after them


@dataclass(frozen=True)
class StoredFrames:
    """The memory-mapped frames of one recording."""

    codec: FrameCodec
    segments: list[tuple[int, int, ByteArray]]  # channel, start frame and packed frames

    @property
    def channels(self) -> set[int]:
        return {channel for channel, _, _ in self.segments}

    def read_frames(self, channel: int, start: int, end: int) -> FloatArray:
        """Return unit vectors (end - start, 96), with zeros where the index has no speech."""
        frames = np.zeros((end - start, FRAME_SIZE), np.float32)
        for segment_channel, offset, packed in self.segments:
            low, high = max(start, offset), min(end, offset + len(packed))
            if segment_channel == channel and low < high:
                unpacked = self.codec.unpack_frames(packed[low - offset : high - offset])
                frames[low - start : high - start] = unpacked
        return frames


class JudgmentRelocator:
    """Call `save_anchors` before recordings are replaced, and `relocate_marks` after a commit."""

    def __init__(self, reader: IndexReader) -> None:
        self._reader = reader
        self._marked_paths: set[str] = set()
        self._has_marks = False
        with suppress(IndexAccessError):  # readers of the marks report a corrupt file
            self._marked_paths = {
                entry.real_path for _, entry in judgments.read_indexed_rows(reader)
            }
            self._has_marks = path_exists(reader.directory / MARKS_FILE)

    def save_anchors(self, real_paths: Iterable[str]) -> None:
        """Save the anchors of the marks in the indexed files among `real_paths`."""
        if not (paths := self._marked_paths.intersection(real_paths)):
            return
        indexed_rows = judgments.read_indexed_rows(self._reader)
        rows = [(row, entry) for row, entry in indexed_rows if entry.real_path in paths]
        stored_frames = _map_frames(self._reader, {entry for _, entry in rows})
        with judgments.edit_marks(self._reader) as database:
            for row, entry in rows:
                _put_anchor(database, row, entry, _extract_anchor(row, entry, stored_frames[entry]))

    def relocate_marks(self) -> list[tuple[Path, str]]:
        """Update the marks of replaced recordings. Return each lost one's path and description.

        The result includes the marks that an earlier run lost and did not report.
        """
        if not (self._has_marks and judgments.has_pending_relocations(self._reader)):
            return []
        with judgments.edit_marks(self._reader) as database:
            _apply_anchors(self._reader, database)
            lost_ids = {row_id for (row_id,) in database.execute("SELECT mark FROM lost_marks")}
            if not lost_ids:
                return []
            database.execute("DELETE FROM lost_marks")
            lost_rows = [row for row in judgments.read_rows(database) if row.id in lost_ids]
        return [(Path(os.fsdecode(row.path)), _describe_row(row)) for row in lost_rows]


def complete_relocation(reader: IndexReader) -> None:
    """Apply the saved anchors, and delete those whose recording was not replaced after all."""
    if path_exists(reader.directory / MARKS_FILE):
        with judgments.edit_marks(reader) as database:
            _apply_anchors(reader, database)
            database.execute("DELETE FROM anchors WHERE true")  # no write if there is no row


def _apply_anchors(reader: IndexReader, database: Database) -> None:
    """Relocate the marks whose recording was replaced, and add the lost ones to `lost_marks`."""
    for (path, digest), previous in _list_previous_recordings(database).items():
        current = judgments.find_entry(
            reader, previous.real_path, previous.digest, previous.duration_s
        )
        current = current or reader.catalog.get_entry(previous.real_path)
        if not current or current.recording_id == previous.recording_id:
            continue
        stored_frames = _map_frames(reader, [current])[current]
        for row in judgments.read_file_rows(database, path, digest):
            anchor = _pop_anchor(database, row)
            if not _is_affected(row, previous, current, stored_frames):
                continue
            relocated = _relocate_row(row, anchor, previous, current, stored_frames)
            if relocated and current.is_mixed:
                relocated = replace(relocated, channel=judgments.MIX_ONLY_CHANNEL)
            judgments.update_row(database, relocated or _hide_row(row, previous, current))
            if not relocated and row.get_channel(is_mixed=previous.is_mixed) is not None:
                database.execute("REPLACE INTO lost_marks VALUES (?)", row.id)


def _extract_anchor(
    row: MarkRow, entry: CatalogEntry, stored_frames: StoredFrames
) -> Anchor | None:
    """Return None if the index has no speech in the mark."""
    if (channel := row.get_channel(is_mixed=entry.is_mixed)) is None:
        return None
    start = to_hops(row.start, EMBEDDING_HOP)
    end = max(start + 1, to_hops(min(row.end, entry.duration_s), EMBEDDING_HOP))
    frames = stored_frames.read_frames(channel, start - CONTEXT_FRAMES, end + CONTEXT_FRAMES)
    return Anchor(start, frames) if frames[CONTEXT_FRAMES:-CONTEXT_FRAMES].any() else None


def _put_anchor(
    database: Database, row: MarkRow, entry: CatalogEntry, anchor: Anchor | None
) -> None:
    database.execute(
        "REPLACE INTO anchors VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        row.id,
        os.fsencode(entry.real_path),
        entry.digest,
        entry.duration_s,
        entry.recording_id,
        entry.is_mixed,
        anchor.start_frame if anchor else None,
        anchor.frames.astype(ANCHOR_DTYPE).tobytes() if anchor else None,
    )


def _pop_anchor(database: Database, row: MarkRow) -> Anchor | None:
    query = "DELETE FROM anchors WHERE mark = ? RETURNING start_frame, frames"
    start_frame, frames = next(iter(database.execute(query, row.id)), (0, None))
    if frames is None:
        return None
    return Anchor(start_frame, np.frombuffer(frames, ANCHOR_DTYPE).reshape(-1, FRAME_SIZE))


def _list_previous_recordings(database: Database) -> dict[tuple[bytes, str], PreviousRecording]:
    """Map the path and digest of the marks that have anchors to the anchors' recording."""
    rows = database.execute(
        "SELECT DISTINCT m.path, m.digest, a.path, a.digest, a.duration_s, recording, is_mixed "
        "FROM anchors AS a JOIN marks AS m ON m.rowid = mark"
    )
    return {
        (mark_path, mark_digest): PreviousRecording(
            real_path=os.fsdecode(path),
            digest=digest,
            duration_s=duration_s,
            recording_id=recording_id,
            is_mixed=bool(is_mixed),
        )
        for mark_path, mark_digest, path, digest, duration_s, recording_id, is_mixed in rows
    }


def _map_frames(
    reader: IndexReader, entries: Collection[CatalogEntry]
) -> dict[CatalogEntry, StoredFrames]:
    if not entries:
        return {}
    codec = FrameCodec(reader.weights["frame_statistics"])
    stored_frames = {entry.recording_id: StoredFrames(codec, []) for entry in entries}
    # Not `open_shards`, whose cached memory maps would stop Windows from deleting merged shards.
    for shard in map(reader.open_shard, reader.catalog.list_shards()):
        table = shard.segments[np.isin(shard.segments["recording"], list(stored_frames))]
        columns = table[["recording", "channel", "start", "first", "n_frames"]]
        for recording_id, channel, sample, offset, count in columns.tolist():
            segment = channel, round(sample / EMBEDDING_HOP), shard.frames[offset : offset + count]
            stored_frames[recording_id].segments.append(segment)
    return {entry: stored_frames[entry.recording_id] for entry in entries}


def _is_affected(
    row: MarkRow, previous: PreviousRecording, current: CatalogEntry, stored_frames: StoredFrames
) -> bool:
    """With unchanged content, only a mark that was made on the mix needs a new channel."""
    if previous.digest != current.digest:
        return True
    if current.is_mixed or not previous.is_mixed:
        return False
    if row.channel == 0 and row.is_right:  # which is how earlier versions stored a mark on the mix
        end_s = min(row.end, current.duration_s)
        frames = stored_frames.read_frames(
            0, to_hops(row.start, EMBEDDING_HOP), to_hops(end_s, EMBEDDING_HOP) + 1
        )
        return not frames.any()
    return row.channel == judgments.MIX_ONLY_CHANNEL


def _relocate_row(
    row: MarkRow,
    anchor: Anchor | None,
    previous: PreviousRecording,
    current: CatalogEntry,
    stored_frames: StoredFrames,
) -> MarkRow | None:
    """Return `row` as a mark of `new`, or None if its audio cannot be located."""
    row = replace(
        row,
        path=os.fsencode(current.real_path),
        digest=current.digest,
        duration_s=current.duration_s,
    )
    is_same_duration = (
        abs(previous.duration_s - current.duration_s) < judgments.DURATION_TOLERANCE_S
    )
    if not anchor:  # the index has no speech there, so there is nothing to compare
        is_unmixed = previous.is_mixed and not current.is_mixed and stored_frames.channels != {0}
        channel = max(0, row.channel) if previous.is_mixed else row.channel
        return replace(row, channel=channel) if is_same_duration and not is_unmixed else None
    match = None
    if is_same_duration:
        match = _match_anchor(anchor, stored_frames, row.channel, anchor.start_frame - 1, 3)
    if match:
        return replace(row, channel=match[0])
    if previous.digest != current.digest:
        frame_count = to_hops(current.duration_s, EMBEDDING_HOP) + 1
        match = _match_anchor(anchor, stored_frames, row.channel, 0, frame_count)
    if not match:
        return None
    shift_s = to_seconds(match[1] - anchor.start_frame, EMBEDDING_HOP)
    start, end = max(0, row.start + shift_s), min(current.duration_s, row.end + shift_s)
    return replace(row, channel=match[0], start=round(start, 3), end=round(end, 3))


def _match_anchor(
    anchor: Anchor, stored_frames: StoredFrames, previous_channel: int, start: int, count: int
) -> tuple[int, int] | None:
    """Return the channel and start frame of the unique match among `count` frames from `start`."""
    if not (channels := sorted(stored_frames.channels, key=lambda c: (c != previous_channel, c))):
        return None
    low = start - CONTEXT_FRAMES
    high = low + count + len(anchor.frames) - 1
    scores = np.stack(
        [_score_offsets(anchor, stored_frames.read_frames(c, low, high)) for c in channels]
    )
    offset = int(scores.max(axis=0).argmax())
    best_score = scores[:, offset].max()
    runner_up_score = scores[:, np.abs(np.arange(count) - offset) > PEAK_FRAMES].max(initial=0)
    if best_score < MIN_SIMILARITY or best_score - runner_up_score < MIN_MARGIN:
        return None
    # Of channels with the same audio, the mark keeps its previous one.
    channel_index = int(np.argmax(scores[:, offset] > best_score - CHANNEL_TOLERANCE))
    return channels[channel_index], start + offset


def _score_offsets(anchor: Anchor, frames: FloatArray) -> FloatArray:
    """Return the lower of the mark's similarity and its context's, for each offset in `frames`.

    Only the better side of the context counts, because a cut may have removed the other.
    """
    count, edges = len(frames) - len(anchor.frames) + 1, [CONTEXT_FRAMES, -CONTEXT_FRAMES]
    before, marked, after = np.split(anchor.frames, edges)
    scores = _correlate_frames(marked, frames[CONTEXT_FRAMES:], count)
    sides = [
        _correlate_frames(side, frames[offset:], count)
        for side, offset in [(before, 0), (after, CONTEXT_FRAMES + len(marked))]
        if side.any(axis=1).sum() >= MIN_CONTEXT_FRAMES
    ]
    return np.minimum(scores, np.max(sides, axis=0)) if sides else scores


def _correlate_frames(pattern: FloatArray, frames: FloatArray, count: int) -> FloatArray:
    """Return the mean cosine of the nonzero rows of `pattern` at the first `count` offsets."""
    total = np.zeros(count, np.float32)
    for block in range(0, len(pattern), BLOCK_FRAMES):
        cosines = pattern[block : block + BLOCK_FRAMES] @ frames.T
        for index, row in enumerate(cosines, block):
            total += row[index : index + count]
    total /= pattern.any(axis=1).sum()
    return total


def _hide_row(row: MarkRow, previous: PreviousRecording, current: CatalogEntry) -> MarkRow:
    """Return `row` in a form that applies only if the previous recording is indexed again."""
    if previous.digest == current.digest:
        return replace(row, channel=judgments.MIX_ONLY_CHANNEL)
    return replace(row, duration_s=judgments.NO_DURATION_S)


def _describe_row(row: MarkRow) -> str:
    judgment = "right" if row.is_right else "wrong"
    return f'"{escape_unprintable(row.term)}", marked {judgment} at {format_time(row.start)}'
