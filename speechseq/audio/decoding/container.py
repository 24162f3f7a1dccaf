"""An open audio or video container, its header fields and its audio tracks."""

import stat
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition

from speechseq.audio.decoding.bounded_file import BoundedFile
from speechseq.audio.decoding.chunks import find_boxes
from speechseq.audio.decoding.extent import Extent, measure_extent
from speechseq.audio.decoding.mpeg import MPEG_DEMUXER_OPTIONS, MPEG_FORMATS
from speechseq.errors import InputError
from speechseq.limits import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

TELEPHONE_FORMATS = {".ul": "mulaw", ".ulaw": "mulaw", ".al": "alaw", ".alaw": "alaw"}
ALTERNATIVE_DISPOSITIONS = Disposition.dub | Disposition.comment | Disposition.visual_impaired
EMPTY_EDIT = -1  # the media time of an MP4 edit that presents nothing


class MediaContainer:
    """A context manager for the FFmpeg demuxer of `path`. Raises `InputError` if it cannot open.

    `log` is the list in which `av.logging.Capture` collects FFmpeg's warnings and errors.
    """

    def __init__(self, path: Path, log: list[Any]) -> None:
        self.path, self.log = path, log
        with ExitStack() as resources:
            try:
                if not stat.S_ISREG(path.stat().st_mode):
                    raise InputError(path, "is not a regular file")
                source = resources.enter_context(closing(BoundedFile(path)))
                if not source.size:
                    raise InputError(path, "the file is empty")
                extent, has_empty_edit = measure_extent(source), _has_leading_empty_edit(source)
                self.file = resources.enter_context(self._open_demuxer(source, extent))
            except OSError as error:
                raise InputError.from_os_error(path, error) from error
            self._resources = resources.pop_all()
        self.is_truncated = extent.is_truncated
        self.format = self.file.format.name.split(",")[0]
        start_s = (self.file.start_time or 0) / av.time_base
        # A player shows an empty edit as silence. Any other first timestamp is its time zero.
        self.empty_edit_s = max(0, start_s) if has_empty_edit else 0
        self.origin_s = start_s - self.empty_edit_s
        duration_s = max(0, self.file.duration or 0) / av.time_base
        self.header_duration_s = duration_s + self.empty_edit_s if duration_s else 0
        self.is_duration_estimated = extent.is_size_unknown or self._is_logged(
            "Estimating duration"
        )
        log.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _open_demuxer(self, source: BoundedFile, extent: Extent) -> InputContainer:
        raw_format = TELEPHONE_FORMATS.get(self.path.suffix.lower())
        # FFmpeg gets an open file and no protocol, so no demuxer can open another file or a URL.
        # `sortdts` has AVI follow its index.
        options = {"protocol_whitelist": "none", "fflags": "+sortdts", **MPEG_DEMUXER_OPTIONS}
        if raw_format:
            options["sample_rate"] = "8000"
        if extent.samples_end is not None:
            source.size = extent.samples_end
            options["ignore_length"] = "1"
        try:
            return av.open(source, "r", format=raw_format, container_options=options)
        except av.FFmpegError as error:
            cause = "not an audio or video file, or its header is damaged"
            if self._is_logged("not on whitelist") or self._is_logged("Unsafe file name"):
                cause = "is a playlist or a reference to other files, which are not opened"
            elif self._is_logged("moov atom not found") and source.read_at(4, 4) == b"ftyp":
                cause = "this MP4 file lacks its index; the recording or copy may be incomplete"
            elif extent.is_truncated:
                cause = "the file is truncated, and the remaining part cannot be decoded"
            raise InputError(self.path, cause) from error

    def _is_logged(self, message: str) -> bool:
        return any(message in text for *_, text in self.log)

    def select_speech_tracks(self) -> list[int]:
        """Return the indices of the main track and all others except dubs and commentaries."""
        main_stream = self.file.streams.best("audio")
        if not isinstance(main_stream, AudioStream):
            raise InputError(self.path, "has no audio track")
        if main_stream.codec_context is None:
            raise InputError(self.path, "its audio codec is not supported")
        other_indices = [
            stream.index
            for stream in self.file.streams.audio
            if stream.index != main_stream.index
            and stream.codec_context is not None
            and stream.cctx.channels
            and not stream.disposition & ALTERNATIVE_DISPOSITIONS
        ]
        check_limits(self.path, 1 + len(other_indices))
        # FFmpeg picks the main track by bit rate, which must not reorder the microphones.
        return sorted([main_stream.index, *other_indices])

    def find_late_streams(self) -> list[AudioStream]:
        """Return MPEG audio streams that start too late for FFmpeg to probe their parameters."""
        streams = self.file.streams.audio if self.format in MPEG_FORMATS else ()
        return [
            stream
            for stream in streams
            if stream.codec_context is not None and not stream.cctx.channels
        ]


def _has_leading_empty_edit(file: BoundedFile) -> bool:
    """Return whether the edit list of an MP4 track begins with an empty edit."""
    for edit_list in find_boxes(file, b"moov/trak/edts/elst"):
        field_size = 8 if file.read_at(edit_list.start, 1) == b"\1" else 4  # by the box's version
        # The version, flags and entry count take 8 bytes; the first edit's duration follows.
        media_time = file.read_at(edit_list.start + 8 + field_size, field_size)
        if int.from_bytes(media_time, signed=True) == EMPTY_EDIT:
            return True
    return False


def check_limits(path: Path, channel_count: int, sample_rate: int = MIN_SAMPLE_RATE) -> None:
    """Raise `InputError` if `channel_count` or `sample_rate` (in Hz) is not supported."""
    if channel_count > MAX_CHANNELS:
        raise InputError(path, f"has {channel_count} channels; the limit is {MAX_CHANNELS}")
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise InputError(
            path,
            f"has a sample rate of {sample_rate:,} Hz; "
            f"it must be from {MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,}",
        )
