"""Reading of audio and video files as 16 kHz samples in presentation time."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from speechseq.audio.buffers import AudioBlock
from speechseq.audio.decoding.process_pool import decode_in_worker
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import Span, to_samples, to_seconds
from speechseq.errors import CorruptAudioError, InputError, InterruptedAudioError
from speechseq.subprocesses import WorkerError

FULL_SPAN = Span(0, math.inf)


def read_blocks(
    path: Path,
    span: Span = FULL_SPAN,
    on_header: Callable[[float], None] = lambda _: None,
    working_directory: Path = Path(),
    verified_duration_s: float = 0,
) -> Iterator[AudioBlock]:
    """Yield the blocks that cover `span`, in order. They may extend beyond it.

    `AudioBlock.start` follows jumps of the timestamps. Undecodable parts are skipped, and
    `CorruptAudioError` is raised after the last block.

    Args:
        on_header: Called with the header's duration in seconds, or 0. It may be wrong.
        working_directory: The base of a relative `path`.
        verified_duration_s: The duration of an earlier error-free decode, or 0. It enables
            seeking in more formats.
    """
    end_sample = 0
    try:
        for response in decode_in_worker(
            (working_directory / path).absolute(), span, verified_duration_s
        ):
            if isinstance(response, AudioBlock):
                end_sample = response.end
                yield response
            else:
                on_header(response)
    except InputError as error:
        raise type(error)(path, error.cause) from None
    except WorkerError as worker_error:
        if not end_sample:
            raise InputError(path, str(worker_error)) from None
        cause = f"{worker_error} at {to_seconds(end_sample):.1f} s; the part before that was used"
        raise InterruptedAudioError(path, cause) from None


def read_span(
    path: Path,
    span: Span,
    on_decode_error: Callable[[InputError], None] = lambda _: None,
    verified_duration_s: float = 0,
) -> FloatArray:
    """Return the samples of `span` as (channels, samples), or fewer if the file ends earlier.

    A `CorruptAudioError` is passed to `on_decode_error`, or raised if nothing was decoded.
    """
    start_sample, end_sample = to_samples(span.start), to_samples(span.end)
    blocks: list[AudioBlock] = []
    try:
        blocks.extend(
            block
            for block in read_blocks(path, span, verified_duration_s=verified_duration_s)
            if block.end > start_sample
        )
    except CorruptAudioError as error:
        if not blocks:
            raise
        on_decode_error(error)
    if not blocks:
        return np.zeros((1, 0), np.float32)
    channel_count = max(len(block.samples) for block in blocks)
    samples = np.zeros((channel_count, min(end_sample, blocks[-1].end) - start_sample), np.float32)
    for block in blocks:
        block.copy_into(AudioBlock(start_sample, samples))
    return samples
