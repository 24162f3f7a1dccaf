"""Packet filters for concatenated MPEG captures, whose stream IDs or timestamps are reset."""

from collections import defaultdict
from collections.abc import Iterator

import av
from av.audio.stream import AudioStream

MPEG_FORMATS = ("mpegts", "mpeg")
# `merge_pmt_versions` keeps a track whose PID changes in one stream. `correct_ts_overflow` would
# mistake a timestamp reset for a wraparound, and add 26.5 hours.
MPEG_DEMUXER_OPTIONS = {"merge_pmt_versions": "1", "correct_ts_overflow": "0"}
MIN_PERSISTENT_PACKETS = 100  # a few seconds; a shorter change is corruption or interleaving
MIN_BACKWARD_JUMP_S = 1.0
type Packets = Iterator[av.Packet[AudioStream]]


def follow_stream_changes(packets: Packets, stream_index: int) -> Packets:
    """Yield the packets of `stream_index`, switching to another stream whenever it ends."""
    buffers_by_stream: dict[int, list[av.Packet[AudioStream]]] = defaultdict(list)
    for packet in packets:
        if packet.stream_index == stream_index:
            yield packet
            if packet.size:
                buffers_by_stream.clear()
        elif packet.size:
            (buffered := buffers_by_stream[packet.stream_index]).append(packet)
            if len(buffered) == MIN_PERSISTENT_PACKETS:
                stream_index = packet.stream_index
                buffers_by_stream.clear()
                yield from buffered


def make_timestamps_monotonic(packets: Packets, tick_s: float) -> Packets:
    """Replace timestamps that jump backward with extrapolated ones.

    If a jump lasts `MIN_PERSISTENT_PACKETS` packets, all later timestamps are offset to cancel it.
    `tick_s` is the stream's time base.
    """
    pts_offset = backward_count = 0
    expected_pts: int | None = None
    for packet in packets:
        if packet.pts is not None:
            pts = packet.pts + pts_offset
            if expected_pts is None or (expected_pts - pts) * tick_s < MIN_BACKWARD_JUMP_S:
                expected_pts, backward_count = pts, 0
            elif (backward_count := backward_count + 1) == MIN_PERSISTENT_PACKETS:
                pts_offset, backward_count = expected_pts - packet.pts, 0
            packet.pts = packet.dts = expected_pts
        if expected_pts is not None:
            expected_pts += packet.duration or 0
        yield packet
