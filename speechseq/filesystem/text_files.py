"""Decoding of the text files that users write."""

import codecs
import re
import sys
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

lazy from charset_normalizer import from_bytes

from speechseq.errors import InputError
from speechseq.filesystem.paths import PathArgument
from speechseq.limits import MAX_LINE_CHARACTERS

NOT_TEXT_MESSAGE = "is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8"
BLOCK_BYTES = 1 << 20
MAX_CHARACTER_BYTES = 4
COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")  # in the redirected output of a terminal program
UTF16_CODECS = {codecs.BOM_UTF16_LE: "utf_16_le", codecs.BOM_UTF16_BE: "utf_16_be"}


class DecodedText(NamedTuple):
    """`bom + text.encode(encoding)` equals the bytes that were decoded."""

    text: str  # without the byte order mark; newlines are not translated
    encoding: str  # utf_8, utf_16_le, utf_16_be or cp1252
    bom: bytes


def decode_text(path: Path, content: bytes) -> DecodedText:
    """Decode `content`, or raise an InputError that names `path` if it is binary."""
    # With an empty sample (chunk_size=0), the first encoding in which all of `content` is valid
    # is chosen. The statistics of a sample misjudge short texts, and tables of numbers or symbols.
    match = from_bytes(
        content,
        steps=1,
        chunk_size=0,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(path, NOT_TEXT_MESSAGE)
    if match.encoding == "utf_16":
        return DecodedText(text, UTF16_CODECS[content[:2]], content[:2])
    return DecodedText(text, match.encoding, codecs.BOM_UTF8 if match.bom else b"")


def read_lines(path: Path, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Stream lines with universal newlines and without color codes. `-` is standard input.

    Raises InputError for a line of more than `limit` characters.
    """
    is_stdin = str(path) == "-"
    try:
        with open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as file:
            blocks = (decode_text(path, block).text for block in _read_blocks(file, limit))
            lines = (line for block in blocks for line in _split_lines(COLOR_CODE.sub("", block)))
            for line_number, line in enumerate(lines, 1):
                if len(line) - line.endswith("\n") > limit:
                    raise InputError(path, f"line {line_number} is over {limit:,} characters long")
                yield line
    except OSError as error:
        raise InputError.from_os_error(path, error) from error


def is_binary_file(path: PathArgument) -> bool:
    """Return whether a regular file's first block is not text. Raise OSError if unreadable."""
    with Path(path).open("rb") as file:
        try:
            decode_text(Path(path), next(_read_blocks(file, BLOCK_BYTES), b""))
        except InputError:
            return True
    return False


def _read_blocks(file: BufferedReader, limit: int) -> Iterator[bytes]:
    """Yield whole lines as soon as they are available, so that each block decodes on its own."""
    while block := file.read1(BLOCK_BYTES):
        if block[:2] in UTF16_CODECS:  # in which the byte 0x0A is no line boundary
            block += file.read()
        elif not block.endswith(b"\n") and b"\0" not in block:
            block += file.readline(MAX_CHARACTER_BYTES * (limit + 1))
        yield block


def _split_lines(text: str) -> Iterator[str]:
    """Unlike `str.splitlines`, do not split at U+2028 and the like, which JSON strings may hold."""
    *lines, last = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    yield from (f"{line}\n" for line in lines)
    if last:
        yield last
