"""Decoding of one audio track to blocks of 16 kHz samples, with recovery from corruption."""

import errno
import math
import mmap
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.audio.stream import AudioStream

from speechseq.audio.buffers import BLOCK_DURATION_S, AudioBlock
from speechseq.audio.decoding import mpeg
from speechseq.audio.decoding.container import MediaContainer, check_limits
from speechseq.audio.decoding.mpeg import Packets
from speechseq.audio.decoding.timeline import GAP_MERGE_DISTANCE_S, MIN_GAP_S, Timeline
from speechseq.core.timing import SAMPLE_RATE, to_samples

# In other formats, such as chained Ogg, seeks are inaccurate, so packet durations are summed.
SEEKABLE_FORMATS = ("wav", "w64", "aiff", "caf", "flac", "mov", "matroska")
# Seeks in these are accurate if the file's verified duration equals that in its header.
SEEKABLE_IF_INTACT = "ogg mp3 aac ac3 eac3 avi mpegts au mulaw alaw wv".split()
# These have no timestamps. Players seek in them by byte offset, so lost bytes count as lost time.
ELEMENTARY_STREAM_FORMATS = ("mp3", "aac", "ac3", "eac3", "dts", "amr")
# Concatenated MP3 files have these tags between frames.
TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
OGG_HEADER_BYTES = 300  # upper bound; FFmpeg silently skips bytes between Ogg pages
MAX_RETRIES = 10_000  # consecutive demuxer errors; each retry advances in the file
MAX_BUFFERED_PACKETS = 300  # look-ahead that decides whether a timestamp jump persists
MAX_BUFFERED_SAMPLES = 4_000_000  # samples of all channels, before resampling
TIMESTAMP_TOLERANCE_S = 0.002
DURATION_TOLERANCE_S = 0.1  # a header also counts the encoder's padding
MAX_AMPLITUDE = 1e10  # float files may be scaled like 32-bit integers; more would overflow a power


class TrackDecoder:
    """The decoder of one stream of `container`. Decode errors become gaps in `timeline`."""

    def __init__(self, container: MediaContainer, stream_index: int) -> None:
        stream = container.file.streams[stream_index]
        assert isinstance(stream, AudioStream)
        self._container, self._stream = container, stream
        self._tick_s = float(stream.time_base or 0)
        self._is_elementary_stream = container.format in ELEMENTARY_STREAM_FORMATS
        self._is_seekable = container.format in SEEKABLE_FORMATS
        stream.codec_context.thread_count = 1  # errors in other threads would not be captured
        if stream.codec_context.name == "flac":
            stream.codec_context.options["err_detect"] = "crccheck+explode"
        self.channel_count = stream.cctx.channels
        self.timeline = Timeline(container.header_duration_s or math.inf)
        self.timeline.position_s = container.empty_edit_s
        self.is_readable = True  # False after an I/O error
        self._valid_byte_count, self._valid_duration_s = 0, 0.0
        self._has_premature_end = False
        if stream.cctx.rate:
            check_limits(container.path, self.channel_count, stream.cctx.rate)

    def decode_blocks(self, seek_s: float, verified_duration_s: float = 0) -> Iterator[AudioBlock]:
        """Yield blocks from about `seek_s` on. See `read_blocks` for `verified_duration_s`."""
        if verified_duration_s and (format_name := self._container.format) in SEEKABLE_IF_INTACT:
            matches_header = (
                abs(self._container.header_duration_s - verified_duration_s) < DURATION_TOLERANCE_S
            )
            self._is_seekable = matches_header or format_name == "aac"  # which has no header
        try:
            yield from _resample_frames(self._merge_frames(seek_s))
        except av.FFmpegError:
            self.timeline.mark_truncated()
        except OSError:
            self.is_readable = False
            self.timeline.mark_truncated()
        if self._is_elementary_stream or self._container.format == "mpegts":
            self.timeline.discard_edge_gaps()
        expected_end_s = self._get_expected_end_s()
        if (
            self._container.is_truncated
            or self.timeline.position_s < expected_end_s - GAP_MERGE_DISTANCE_S
        ):
            self.timeline.mark_truncated()
        elif expected_end_s:
            self.timeline.discard_gaps_after(expected_end_s)

    def _get_expected_end_s(self) -> float:
        """Return the end time of this track according to the header, or 0 if it is unknown."""
        container = self._container
        if container.is_duration_estimated:
            return 0
        duration_s = container.header_duration_s
        if len(container.file.streams) > 1 and not self._has_premature_end:
            duration_s = min(duration_s, (self._stream.duration or 0) * self._tick_s)
        if container.format in ("ogg", "matroska"):
            duration_s -= container.origin_s
        return max(0, duration_s)

    def _merge_frames(self, seek_s: float) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield (start in seconds, frame), with up to `BLOCK_DURATION_S` of contiguous audio each.

        Codec frames are a few milliseconds long. Merging them first makes resampling and copying
        several times cheaper.
        """
        timeline, fifo, frame_format = self.timeline, av.AudioFifo(), None
        start_s = end_s = max_sample_count = 0.0
        for frame in self._decode_frames(seek_s):
            if (
                timeline.position_s != end_s
                or _get_frame_format(frame) != frame_format
                or fifo.samples >= max_sample_count
            ):
                if merged := fifo.read():
                    yield start_s, merged
                channel_count, sample_rate = frame.layout.nb_channels, frame.sample_rate
                check_limits(self._container.path, channel_count, sample_rate)
                fifo = av.AudioFifo()
                frame_format = _get_frame_format(frame)
                start_s = timeline.position_s
                max_sample_count = min(
                    BLOCK_DURATION_S * sample_rate, MAX_BUFFERED_SAMPLES / channel_count
                )
            frame.pts = None
            fifo.write(frame)
            timeline.position_s = end_s = timeline.position_s + frame.samples / frame.sample_rate
        if merged := fifo.read():
            yield start_s, merged

    def _decode_frames(self, seek_s: float) -> Iterator[av.AudioFrame]:
        """Yield decoded frames, with `timeline.position_s` at the start of each."""
        container, timeline = self._container, self.timeline
        pending_seek_s = 0.0
        if has_sought := seek_s > BLOCK_DURATION_S and self._is_seekable:
            container.file.seek(int((container.origin_s + seek_s) * av.time_base))
            container.log.clear()
            pending_seek_s, seek_s = seek_s, 0  # nothing is left to skip
        valid_signature = None
        for packet in self._read_corrected_packets():
            if packet.size:
                pending_seek_s = 0.0
            if has_sought and self._is_elementary_stream:  # FFmpeg has counted the packets
                timeline.position_s = (packet.pts or 0) * self._tick_s - container.origin_s
                has_sought = False
            packet_start_s, duration_s = timeline.position_s, (packet.duration or 0) * self._tick_s
            is_before_target = (
                duration_s and max(packet_start_s, self._convert_pts(packet.pts) or 0) < seek_s
            )
            # A decoder drops its delay from its first packet, so that packet is never skipped.
            if (
                is_before_target
                and valid_signature
                and (
                    not self._is_elementary_stream
                    or _get_packet_signature(packet) == valid_signature
                )
            ):
                timeline.advance_to_timestamp(self._convert_pts(packet.pts))
                timeline.position_s += (
                    duration_s - _get_encoder_delay(packet) / self._stream.cctx.rate
                )
            else:
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    self._record_lost_packet(packet, duration_s)
                    continue
                valid_signature = (
                    _get_packet_signature(packet) if is_before_target and frames else None
                )
                for frame in frames:
                    timeline.advance_to_timestamp(self._convert_pts(frame.pts))
                    yield frame
            self._valid_byte_count += packet.size
            self._valid_duration_s += timeline.position_s - packet_start_s
        # A seek past the end yields no packets, and must not be reported as truncation.
        timeline.position_s = max(timeline.position_s, pending_seek_s)

    def _read_corrected_packets(self) -> Packets:
        """Return the packets with the timestamp corrections that the container format needs."""
        if self._container.format in mpeg.MPEG_FORMATS:
            packets = mpeg.follow_stream_changes(self._demux_packets(), self._stream.index)
            return mpeg.make_timestamps_monotonic(
                self._filter_timestamp_jumps(packets), self._tick_s
            )
        if self._container.format == "aac" and not self._is_seekable:
            return self._detect_aac_gaps(self._demux_packets())
        return self._filter_timestamp_jumps(self._demux_packets())

    def _detect_aac_gaps(self, packets: Packets) -> Packets:
        """Record the bytes that FFmpeg silently skips in raw AAC, which `packet.pos` omits."""
        with (
            self._container.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            end = 0
            for packet in packets:
                if packet.size and (start := content.find(bytes(packet), end)) >= end:
                    if start > end and not content[end : end + 8].startswith(TAG_SIGNATURES):
                        self._record_lost_bytes(start - end)
                    end = start + packet.size
                yield packet

    def _filter_timestamp_jumps(self, packets: Packets) -> Packets:
        """Clear the timestamps after a forward jump if later packets return from it."""
        buffered: list[av.Packet[AudioStream]] = []
        before_jump_s = expected_s = after_jump_s = 0.0
        for packet in packets:
            if (timestamp_s := self._convert_pts(packet.pts)) is not None:
                if buffered and before_jump_s <= timestamp_s < after_jump_s:
                    for outlier in buffered:
                        outlier.pts = outlier.dts = None
                        yield outlier
                    buffered = []
                elif not buffered and 0 < expected_s < timestamp_s - MIN_GAP_S:
                    buffered, before_jump_s, after_jump_s = [packet], expected_s, timestamp_s
                    continue
                expected_s = timestamp_s + (packet.duration or 0) * self._tick_s
            buffered.append(packet)
            if len(buffered) in (1, MAX_BUFFERED_PACKETS):
                yield from buffered
                buffered = []
        yield from buffered

    def _record_lost_packet(self, packet: av.Packet[AudioStream], duration_s: float) -> None:
        if not self._is_elementary_stream:
            self.timeline.advance_to_timestamp(self._convert_pts(packet.pts))
            self.timeline.record_gap(min(duration_s, GAP_MERGE_DISTANCE_S))
        elif any(content := bytes(packet)) and not content.startswith(TAG_SIGNATURES):
            self._record_lost_bytes(packet.size)

    def _record_lost_bytes(self, byte_count: int) -> None:
        """Record a gap of the duration of `byte_count` bytes at the mean bit rate so far."""
        self.timeline.record_gap(
            byte_count * self._valid_duration_s / max(1, self._valid_byte_count)
        )

    def _convert_pts(self, pts: int | None) -> float | None:
        """Return the presentation time of `pts` in seconds, or None if there is no timestamp."""
        if pts is None or self._is_elementary_stream:
            return None
        return pts * self._tick_s - self._container.origin_s

    def _demux_packets(self) -> Packets:
        """Yield the track's packets, and resume after demuxer errors."""
        container, is_ogg = self._container, self._container.format == "ogg"
        streams: Any = [self._stream, *container.find_late_streams()]
        retry_count = page_start = page_end = 0
        while retry_count < MAX_RETRIES:
            try:
                for packet in container.file.demux(streams):
                    if is_ogg and packet.pos is not None and packet.pos > page_start:
                        if page_start and packet.pos > page_end + OGG_HEADER_BYTES:
                            self.timeline.record_warning()
                        page_start = page_end = packet.pos
                    page_end += packet.size
                    if container.log:
                        self._has_premature_end |= any(
                            "ended prematurely" in text for *_, text in container.log
                        )
                        container.log.clear()
                        self.timeline.record_warning()
                    retry_count = 0
                    yield packet
                return
            except IndexError:  # raised by PyAV at the end of a file with a late stream
                return
            except (av.FFmpegError, OSError) as error:  # PyAV re-raises the file's own errors
                self.is_readable &= isinstance(error, av.FFmpegError) and error.errno != errno.EIO
                self.timeline.record_gap(0)
                retry_count += 1
        self.timeline.mark_truncated()


def _get_frame_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _get_packet_signature(packet: av.Packet[AudioStream]) -> tuple[bytes, int]:
    """Return the first bytes and size class, which identify invalid packets without decoding."""
    return bytes(packet)[:2], packet.size // 4096


def _get_encoder_delay(packet: av.Packet[AudioStream]) -> int:
    """Return the number of samples that a decoder drops from the start of `packet`."""
    if not packet.has_sidedata("skip_samples"):
        return 0
    return int.from_bytes(bytes(packet.get_sidedata("skip_samples"))[:4], "little")


def _resample_frames(frames: Iterator[tuple[float, av.AudioFrame]]) -> Iterator[AudioBlock]:
    """Resample (start in seconds, frame) pairs to 16 kHz. Out-of-range samples become zero."""
    resampler = av.AudioResampler()
    frame_format = None
    position, end_s = 0, 0.0

    def resample_frame(frame: av.AudioFrame | None) -> Iterator[AudioBlock]:
        nonlocal position
        for resampled in resampler.resample(frame):
            planes = resampled.to_ndarray().reshape(resampled.samples, -1).T
            samples = np.where(np.abs(planes) < MAX_AMPLITUDE, planes, 0).astype(
                np.float32, order="C"
            )
            block = AudioBlock(position, samples)
            position = block.end
            yield block

    for start_s, frame in frames:
        if _get_frame_format(frame) != frame_format or start_s > end_s + TIMESTAMP_TOLERANCE_S:
            yield from resample_frame(None)
            resampler = av.AudioResampler("flt", rate=SAMPLE_RATE)
            frame_format = _get_frame_format(frame)
            missing_count = max(0, to_samples(start_s) - position)
            # A short gap is filled with silence, as a discontinuity would split a word.
            if position and 0 < missing_count < to_samples(GAP_MERGE_DISTANCE_S):
                yield AudioBlock(
                    position, np.zeros((frame.layout.nb_channels, missing_count), np.float32)
                )
            position += missing_count
        end_s = start_s + frame.samples / frame.sample_rate
        frame.pts = None
        yield from resample_frame(frame)
    yield from resample_frame(None)
