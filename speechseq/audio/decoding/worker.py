"""The decoder process, which serves the blocks of all speech tracks of each requested file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np

from speechseq.audio.buffers import BLOCK_DURATION_S, AudioBlock
from speechseq.audio.decoding.container import MediaContainer, check_limits
from speechseq.audio.decoding.timeline import describe_gaps
from speechseq.audio.decoding.track import TrackDecoder
from speechseq.core.timing import Span, to_samples
from speechseq.errors import CorruptAudioError, InputError, InterruptedAudioError
from speechseq.subprocesses import serve_requests

PREROLL_S = 1.0  # decoded before a span, for codecs whose state depends on earlier packets


def decode_file(
    path: Path, span: Span, verified_duration_s: float = 0
) -> Iterator[float | AudioBlock]:
    """Yield the header's duration in seconds, and then the blocks that cover `span`."""
    with av.logging.Capture() as log, ExitStack() as stack:
        container = stack.enter_context(MediaContainer(path, log))
        first_index, *other_indices = container.select_speech_tracks()
        tracks = [TrackDecoder(container, first_index)]
        tracks += [
            TrackDecoder(stack.enter_context(MediaContainer(path, log)), index)
            for index in other_indices
        ]
        check_limits(path, sum(track.channel_count for track in tracks))
        yield container.header_duration_s
        streams = [
            track.decode_blocks(span.start - PREROLL_S, verified_duration_s) for track in tracks
        ]
        end_sample = 0
        for block in _merge_tracks(streams, tracks) if other_indices else streams[0]:
            yield block
            end_sample = block.end
            if end_sample >= span.end * to_samples(1):
                break
    gaps = [
        gap
        for track in tracks
        for gap in track.timeline.gaps
        if gap.end > span.start and gap.start < span.end
    ]
    if gaps and not end_sample and not span.start:
        raise InputError(path, "none of its audio can be decoded")
    if gaps:
        is_permanent = all(track.is_readable for track in tracks)
        error_type = CorruptAudioError if is_permanent else InterruptedAudioError
        raise error_type(path, describe_gaps(gaps))


def _merge_tracks(
    streams: Sequence[Iterator[AudioBlock]], tracks: Sequence[TrackDecoder]
) -> Iterator[AudioBlock]:
    """Yield blocks that stack the channels of all `tracks`, aligned in time."""
    channel_offsets = np.cumsum([0, *(track.channel_count for track in tracks)])
    next_blocks, end = [next(stream, None) for stream in streams], 0
    while any(next_blocks):
        start = max(end, min(block.start for block in next_blocks if block))
        merged = AudioBlock(
            start, np.zeros((channel_offsets[-1], to_samples(BLOCK_DURATION_S)), np.float32)
        )
        for index, stream in enumerate(streams):
            while (block := next_blocks[index]) and block.start < merged.end:
                block.copy_into(
                    AudioBlock(
                        start, merged.samples[channel_offsets[index] : channel_offsets[index + 1]]
                    )
                )
                end = max(end, min(block.end, merged.end))
                if block.end > merged.end:
                    break
                next_blocks[index] = next(stream, None)
        yield AudioBlock(start, merged.samples[:, : end - start])


def main() -> None:
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    serve_requests(decode_file, (InputError,))


if __name__ == "__main__":
    main()
