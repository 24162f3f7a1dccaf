"""Whether the bytes after a WAV file's declared samples are metadata or more samples."""

import re
from collections.abc import Iterator

from speechseq.audio.decoding.bounded_file import BoundedFile
from speechseq.audio.decoding.chunks import MAX_CHUNK_COUNT, RIFF, read_chunk

ID3V1_SIZE = 128
ID3V2_HEADER = re.compile(rb"ID3[\x02-\x04]\x00(?P<flags>.)(?P<size>[\x00-\x7f]{4})", re.DOTALL)
ID3V2_HEADER_SIZE, ID3V2_FOOTER_FLAG = 10, 0x10
APE_FOOTER_SIZE, APE_HEADER_FLAG = 32, 0x80
CHUNK_NAME = re.compile(rb"\w[ -~]{3}")
MAX_PADDING_SIZE = 16_000  # of NUL bytes around metadata
# Where no header gives the end of the samples, these are sought in the file's last bytes.
METADATA_SIGNATURES = (b"ID3", b"id3 ", b"LIST", b"cue ", b"bext", b"iXML", b"_PMX", b"JUNK")
MAX_METADATA_SIZE = 8 << 20  # with cover art


def is_metadata(file: BoundedFile, offset: int, riff_end: int = 0) -> bool:
    """Return whether only tags, chunks and padding lie between `offset` and the end of `file`.

    A chunk may extend past the end of a truncated file if it ends by the declared `riff_end`.
    """
    end, has_signature = _find_footer_tags(file), False
    for _ in range(MAX_CHUNK_COUNT):
        content = file.read_at(offset, MAX_PADDING_SIZE)
        offset += len(content) - len(content.lstrip(b"\0"))
        if offset >= end or (chunk := read_chunk(file, offset, RIFF)) is None:
            return True
        if chunk.name in (b"RIFF", b"data"):  # a second recording, concatenated to the first
            return False
        if tag := ID3V2_HEADER.match(file.read_at(offset, ID3V2_HEADER_SIZE)):
            offset, has_signature = offset + _get_id3v2_size(tag), True
        elif CHUNK_NAME.match(chunk.name) and chunk.end <= max(file.size, riff_end):
            offset = chunk.end
            has_signature |= chunk.name in METADATA_SIGNATURES
        else:
            break
    return has_signature  # unrecognized bytes after a tag are not samples either


def find_metadata_start(file: BoundedFile, samples_start: int) -> int:
    """Return the offset of the trailing metadata, or `file.size` if there is none."""
    end = max(samples_start, _find_footer_tags(file))
    start = max(samples_start, end - MAX_METADATA_SIZE)
    candidates = sorted(_find_signatures(file.read_at(start, end - start)))
    return next((start + index for index in candidates if is_metadata(file, start + index)), end)


def _find_signatures(content: bytes) -> Iterator[int]:
    for signature in METADATA_SIGNATURES:
        index = -1
        while (index := content.find(signature, index + 1)) >= 0:
            yield index


def _find_footer_tags(file: BoundedFile) -> int:
    """Return the offset of the ID3v1 and APE tags, which are located from the end of a file."""
    end = file.size
    while True:
        footer = file.read_at(end - APE_FOOTER_SIZE, APE_FOOTER_SIZE)
        if footer.startswith(b"APETAGEX"):
            end -= max(APE_FOOTER_SIZE, int.from_bytes(footer[12:16], "little"))
            if footer[23] & APE_HEADER_FLAG:
                end -= APE_FOOTER_SIZE
        elif file.read_at(end - ID3V1_SIZE, 3) == b"TAG":
            end -= ID3V1_SIZE
        else:
            return end


def _get_id3v2_size(header: re.Match[bytes]) -> int:
    size = sum(byte << 7 * index for index, byte in enumerate(reversed(header["size"])))
    footer_size = ID3V2_HEADER_SIZE if header["flags"][0] & ID3V2_FOOTER_FLAG else 0
    return ID3V2_HEADER_SIZE + size + footer_size
