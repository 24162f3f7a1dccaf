"""The only input that FFmpeg gets: one open file, up to a byte offset."""

import os
from io import BufferedReader
from pathlib import Path


class BoundedFile:
    """A binary file whose `size` can be reduced, to hide trailing bytes from a demuxer."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)  # FFmpeg recognizes some formats by the extension
        self._file: BufferedReader = path.open("rb")
        self.size = os.fstat(self._file.fileno()).st_size
        self._position = 0

    def read_at(self, offset: int, byte_count: int) -> bytes:
        """Return fewer than `byte_count` bytes at the end, and none if `offset` is out of range."""
        if not 0 <= offset < self.size:
            return b""
        self._file.seek(offset)
        return self._file.read(min(byte_count, self.size - offset))

    def read(self, byte_count: int) -> bytes:
        content = self.read_at(self._position, byte_count)
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Return the new position, or -1 if it would be negative, as FFmpeg expects."""
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._file.close()
