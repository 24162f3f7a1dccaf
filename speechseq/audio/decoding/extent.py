"""A file's size compared with what its container declares, which FFmpeg does not report."""

import re
from typing import NamedTuple

from speechseq.audio.decoding import chunks
from speechseq.audio.decoding.bounded_file import BoundedFile
from speechseq.audio.decoding.chunks import (
    Chunk,
    find_boxes,
    find_chunk,
    is_placeholder,
    read_chunk,
)
from speechseq.audio.decoding.wav_trailer import find_metadata_start, is_metadata

SIZE_TOLERANCE = 64  # bytes; some recorders count the header twice
OGG_HEADER_SIZE, OGG_MAX_PAGE_SIZE, OGG_END_OF_STREAM = 27, 65_307, 0x04
SPHERE_HEADER_SIZE = 1024
VOC_BLOCK_TYPES, VOC_MAX_BLOCK_SIZE = range(1, 10), 1 << 24
MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"


class Extent(NamedTuple):
    is_truncated: bool = False
    is_size_unknown: bool = False  # the declared size is a placeholder, or too small
    samples_end: int | None = None  # of a WAV file whose header does not give it


def measure_extent(file: BoundedFile) -> Extent:
    """Compare the size of `file` with the size that its container header declares."""
    header = file.read_at(0, 32)
    if header.startswith(b"OggS"):
        return Extent(is_truncated=_is_ogg_truncated(file))
    if header[8:12] == b"WAVE":
        return _measure_wav(file, header)
    if header[4:8] == b"ftyp":
        return Extent(is_truncated=any(box.end > file.size for box in find_boxes(file, b"mdat")))
    return _compare_size(file, _find_payload(file, header))


def _compare_size(file: BoundedFile, payload: Chunk | None) -> Extent:
    if payload is None or payload.end <= file.size + SIZE_TOLERANCE:
        return Extent()
    is_size_unknown = is_placeholder(payload.size)
    return Extent(is_truncated=not is_size_unknown, is_size_unknown=is_size_unknown)


def _find_payload(file: BoundedFile, header: bytes) -> Chunk | None:
    """Return the declared byte range of the media, or None if the format declares none."""
    payload = None
    match signature := header[:4]:
        case b"RIFF":  # AVI, QCP
            payload = read_chunk(file, 0, chunks.RIFF)
        case b"riff":
            payload = find_chunk(file, b"data", 40, chunks.W64)
        case b"FORM":  # AIFF
            payload = find_chunk(file, b"SSND", 12, chunks.IFF)
        case b"caff":
            payload = find_chunk(file, b"data", 8, chunks.CAF)
        case b"FRM8":  # DSDIFF, whose chunk headers are like CAF's
            payload = read_chunk(file, 0, chunks.CAF)
        case b"DSD ":  # DSF
            payload = Chunk(signature, 0, int.from_bytes(header[12:20], "little"))
        case b".snd":  # AU
            payload = Chunk(signature, int.from_bytes(header[4:8]), int.from_bytes(header[8:12]))
        case b".SoX":  # 32-bit samples
            start = int.from_bytes(header[4:8], "little")
            payload = Chunk(signature, start, 4 * int.from_bytes(header[8:16], "little"))
        case b".RMF":
            payload = find_chunk(file, b"DATA", 0, chunks.REAL_MEDIA)
        case b"Crea":
            payload = _find_last_voc_block(file, int.from_bytes(header[20:22], "little"))
        case b"NIST":
            payload = _find_sphere_samples(file)
        case b"\x1a\x45\xdf\xa3":
            payload = _find_matroska_segment(file)
    return payload


def _measure_wav(file: BoundedFile, header: bytes) -> Extent:
    layout = chunks.IFF if header.startswith(b"RIFX") else chunks.RIFF
    riff, data = read_chunk(file, 0, layout), find_chunk(file, b"data", 12, layout)
    if riff is None or data is None:
        return _compare_size(file, riff)
    if header[12:16] == b"ds64":  # RF64 and BW64
        sizes = file.read_at(20, 16)
        riff = riff._replace(size=int.from_bytes(sizes[:8], "little"))
        data = data._replace(size=int.from_bytes(sizes[8:], "little"))
    if data.size and data.end <= file.size:
        riff_end = 0 if is_placeholder(riff.size) else riff.end
        if file.size - data.end <= SIZE_TOLERANCE or is_metadata(file, data.end, riff_end):
            return Extent()
    # The file is truncated, was written to a pipe, or its recorder did not finish the header.
    samples_end = find_metadata_start(file, data.start)
    is_truncated = data.end > samples_end + SIZE_TOLERANCE and not is_placeholder(data.size)
    return Extent(is_truncated, not is_truncated, samples_end)


def _is_ogg_truncated(file: BoundedFile) -> bool:
    """Return whether the last page is incomplete, or does not end its stream."""
    tail = file.read_at(max(0, file.size - 2 * OGG_MAX_PAGE_SIZE), 2 * OGG_MAX_PAGE_SIZE)
    if (page_start := tail.rfind(b"OggS\0")) < 0:
        return False
    page = tail[page_start:]
    if len(page) < OGG_HEADER_SIZE:
        return True
    body_start = OGG_HEADER_SIZE + page[OGG_HEADER_SIZE - 1]
    page_size = body_start + sum(page[OGG_HEADER_SIZE:body_start])
    return len(page) < page_size or not page[5] & OGG_END_OF_STREAM


def _find_sphere_samples(file: BoundedFile) -> Chunk | None:
    header = file.read_at(0, SPHERE_HEADER_SIZE)
    if b"embedded-" in header:  # compressed, so the sample count gives no size
        return None
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -i (\d+)", header)}
    frame_size = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    return Chunk(b"NIST", SPHERE_HEADER_SIZE, fields.get(b"sample_count", 0) * frame_size)


def _find_last_voc_block(file: BoundedFile, offset: int) -> Chunk | None:
    if file.size >= VOC_MAX_BLOCK_SIZE:  # SoX writes one block, whose size then overflows
        return None
    block = None
    while (header := file.read_at(offset, 4)) and header[0] in VOC_BLOCK_TYPES:
        block = Chunk(header[:1], offset + 4, int.from_bytes(header[1:], "little"))
        offset = block.end
    return block


def _find_matroska_segment(file: BoundedFile) -> Chunk | None:
    header = file.read_at(0, 256)
    prefix, segment_id, suffix = header.partition(MATROSKA_SEGMENT_ID)
    if not suffix:
        return None
    # An EBML integer: the first set bit gives the width, and all ones mean "unknown".
    width = 9 - suffix[0].bit_length()
    mask = (1 << 7 * width) - 1
    size = int.from_bytes(suffix[:width]) & mask
    return None if size == mask else Chunk(segment_id, len(prefix + segment_id) + width, size)
