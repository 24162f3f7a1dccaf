"""Detection of the files that no output may replace: recordings and the files of an index."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from speechseq.core.timing import Span
from speechseq.errors import CorruptAudioError, InputError
from speechseq.filesystem.paths import path_exists
from speechseq.index import layout
lazy from speechseq.audio.decoding.reader import read_span

INDEX_MARKERS = (layout.CATALOG_FILE, layout.CATALOG_BACKUP_FILE, layout.LOCK_FILE)
INDEX_NAMES = (
    *(layout.MODEL_FILE, layout.LOCK_FILE, layout.SHARDS_DIRECTORY, layout.STAGING_DIRECTORY),
    *(layout.CORRUPTION_FLAG_FILE, layout.TRANSCRIPTS_FLAG_FILE),
)
# The top-level entries of an index, with the sidecar files that SQLite replays into a database.
INDEX_ENTRY_PATTERN = re.compile(
    "|".join([*map(re.escape, INDEX_NAMES), r".+\.(sqlite|backup)(-journal|-wal|-shm)?"]),
    re.IGNORECASE,
)
HEADER_BYTES = 8192  # longer than the text header of a NIST SPHERE file
PROBE_SPAN = Span(0, 0.1)


def find_owning_index(path: Path) -> Path | None:
    """Return the index that reserves the absolute `path`, whether or not that file exists."""
    for entry in (path, *path.parents):
        if INDEX_ENTRY_PATTERN.fullmatch(entry.name) and any(
            path_exists(entry.parent / marker) for marker in INDEX_MARKERS
        ):
            return entry.parent
    return None


def list_index_files(index_directory: Path) -> Iterator[Path]:
    """Yield the files that the index reserves, omitting user files in its directory."""
    for directory, subdirectories, names in index_directory.walk():
        if directory == index_directory:
            subdirectories[:] = filter(INDEX_ENTRY_PATTERN.fullmatch, subdirectories)
            names[:] = filter(INDEX_ENTRY_PATTERN.fullmatch, names)
        yield from (directory / name for name in names)


def contains_audio(path: Path) -> bool:
    """Return whether the regular file `path` is a recording, whatever its extension."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    with suppress(UnicodeDecodeError):  # most outputs are text, which needs no decoder process
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(header):
            return False
    if header[4:8] == b"ftyp" or header[8:12] == b"WAVE":  # recoverable even if it cannot be opened
        return True
    try:
        read_span(Path(os.path.realpath(path)), PROBE_SPAN)
    except InputError as error:
        return isinstance(error, CorruptAudioError)
    return True
