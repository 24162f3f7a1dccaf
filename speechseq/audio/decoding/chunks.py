"""The chunk structure that RIFF, W64, AIFF, CAF and MP4 files have in common."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from speechseq.audio.decoding.bounded_file import BoundedFile

MAX_CHUNK_COUNT = 10_000  # bounds the time that opening a file takes


class Chunk(NamedTuple):
    name: bytes
    start: int  # byte offset of the payload
    size: int  # of the payload, as declared; it may exceed the file

    @property
    def end(self) -> int:
        return self.start + self.size


class ChunkLayout(NamedTuple):
    header: struct.Struct  # unpacks to (name, size)
    alignment: int = 1
    size_includes_header: bool = False


RIFF = ChunkLayout(struct.Struct("<4sI"), 2)
IFF = ChunkLayout(struct.Struct(">4sI"), 2)
W64 = ChunkLayout(struct.Struct("<4s12xQ"), 8, size_includes_header=True)
REAL_MEDIA = ChunkLayout(struct.Struct(">4sI"), size_includes_header=True)
CAF = ChunkLayout(struct.Struct(">4sQ"))


def read_chunk(file: BoundedFile, offset: int, layout: ChunkLayout) -> Chunk | None:
    """Return the chunk whose header is at `offset`, or None if the header is incomplete."""
    header = file.read_at(offset, layout.header.size)
    if len(header) < layout.header.size:
        return None
    name, size = layout.header.unpack(header)
    if layout.size_includes_header:
        size = max(0, size - len(header))
    return Chunk(name, offset + len(header), size)


def find_chunk(file: BoundedFile, name: bytes, offset: int, layout: ChunkLayout) -> Chunk | None:
    """Return the first chunk called `name` in the sequence of chunks that begins at `offset`."""
    for _ in range(MAX_CHUNK_COUNT):
        chunk = read_chunk(file, offset, layout)
        if chunk is None or chunk.name == name:
            return chunk
        offset = chunk.end + -chunk.size % layout.alignment
    return None


def find_boxes(file: BoundedFile, path: bytes, parent: Chunk | None = None) -> Iterator[Chunk]:
    """Yield the MP4 boxes at `path`, such as b"moov/trak", under `parent` or the file's root."""
    name, _, child_path = path.partition(b"/")
    for box in islice(_read_boxes(file, parent or Chunk(b"", 0, file.size)), MAX_CHUNK_COUNT):
        if box.name == name:
            yield from find_boxes(file, child_path, box) if child_path else [box]


def is_placeholder(size: int) -> bool:
    """Return whether `size` is what a program declares when it writes to a pipe.

    SoX, GStreamer, arecord and FFmpeg each use a value near a limit of a 32- or 64-bit integer.
    """
    return 0x7EFF0000 <= size <= 0x80010000 or 0xFFFF0000 <= size <= 0xFFFFFFFF or size >= 1 << 62


def _read_boxes(file: BoundedFile, parent: Chunk) -> Iterator[Chunk]:
    offset = parent.start
    while offset < parent.end and len(header := file.read_at(offset, 16)) >= 8:
        size, header_size = int.from_bytes(header[:4]), 8
        if size == 1:  # a 64-bit size follows the name
            size, header_size = int.from_bytes(header[8:]), 16
        if size < header_size:  # 0: the box extends to the end of the file
            return
        yield Chunk(header[4:8], offset + header_size, size - header_size)
        offset += size
