"""Scheduling of audio chunks, and progress reporting.

The chunks of all recordings share one queue, so that short files keep every core busy.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from itertools import starmap
from operator import attrgetter
from typing import Any, Protocol

from speechseq.audio.buffers import SpeechSegment
from speechseq.core.recording import Recording
from speechseq.core.report import Report
from speechseq.core.timing import Span
from speechseq.errors import InputError
from speechseq.parallel import interleave_streams, ordered_map
from speechseq.pipeline.records import SegmentedRecording
from speechseq.progress import progress_bar

THREADS_PER_READER = 3  # decoding Opus or video takes about a quarter of the time of indexing it


class ProgressTracker:
    """Measures progress in bytes of recordings, which are known without opening any file."""

    def __init__(self, on_update: Callable[[float], None] = lambda _: None) -> None:
        self._on_update = on_update
        self._finished_bytes = 0
        self._partial_bytes: dict[Recording, float] = {}

    def update_position(
        self, recording: Recording, time_s: float, header_duration_s: float
    ) -> None:
        """Record that `recording` has been processed up to `time_s`."""
        if header_duration_s:
            self._partial_bytes[recording] = recording.size * min(1, time_s / header_duration_s)
            self._report_progress()

    def finish_recording(self, recording: Recording) -> None:
        self._finished_bytes += recording.size
        self._partial_bytes.pop(recording, None)
        self._report_progress()

    def _report_progress(self) -> None:
        self._on_update(self._finished_bytes + sum(self._partial_bytes.values()))


@contextmanager
def track_progress(
    title: str, recordings: Sequence[Recording] | None, report: Report
) -> Iterator[ProgressTracker]:
    """Yield a tracker, with a progress bar if enabled. Without `recordings` it has no total."""
    if not report.show_progress:
        yield ProgressTracker()
        return
    total = None if recordings is None else sum(recording.size for recording in recordings)
    with progress_bar(title, total) as on_update:
        yield ProgressTracker(on_update)


class TimedChunk(Protocol):
    @property
    def span(self) -> Span: ...


class ResultCollector(Protocol):
    def append(self, result: Any, /) -> None: ...


def map_chunks[P: TimedChunk, R, C: ResultCollector](
    records: Iterable[SegmentedRecording],
    split_chunks: Callable[[SegmentedRecording], Iterable[P]],
    process_chunks: Callable[[Iterable[P | None]], Iterable[R | None]],
    title: str,
    report: Report,
    create_collector: Callable[[], C],
    reader_count: int = 1,
) -> Iterator[tuple[SegmentedRecording, C]]:
    """Process the chunks of all `records` as one stream, and group the results by recording.

    Args:
        records: The recordings to decode.
        split_chunks: Returns the chunks of one recording.
        process_chunks: Maps a stream of chunks to exactly one result per item. The stream has
            None after each recording. Results that are None are discarded.
        title: The title of the progress bar.
        report: Receives the decode errors.
        create_collector: Returns an empty container for the results of one recording.
        reader_count: The number of recordings decoded at once. Their chunks are interleaved.

    Yields:
        Each readable recording and its results, in the order of `records`.
    """
    events: deque[tuple[int, SegmentedRecording, Span | InputError | None]] = deque()

    def read_chunks(
        record_index: int, record: SegmentedRecording
    ) -> Iterator[tuple[int, SegmentedRecording, P | InputError | None]]:
        try:
            yield from ((record_index, record, chunk) for chunk in split_chunks(record))
            yield record_index, record, None
        except InputError as error:
            yield record_index, record, error

    def iterate_chunks() -> Iterator[P | None]:
        for record_index, record, chunk in interleave_streams(
            starmap(read_chunks, enumerate(records)), reader_count
        ):
            if chunk is None or isinstance(chunk, InputError):
                events.append((record_index, record, chunk))
                yield None
            else:
                events.append((record_index, record, chunk.span))
                yield chunk

    results, next_index = defaultdict[int, C](create_collector), 0
    finished: dict[int, tuple[SegmentedRecording, InputError | None]] = {}
    recordings = [record.recording for record in records] if isinstance(records, Sized) else None
    with track_progress(title, recordings, report) as progress:
        for result in process_chunks(iterate_chunks()):
            record_index, record, event = events.popleft()
            collector = results[record_index]
            if isinstance(event, Span):
                if result is not None:
                    collector.append(result)
                progress.update_position(
                    record.recording, event.end, record.segmenter.header_duration_s
                )
                continue
            progress.finish_recording(record.recording)
            finished[record_index] = record, event
            while next_index in finished:
                (record, error), collector = finished.pop(next_index), results.pop(next_index)
                next_index += 1
                if failure := error or record.segmenter.damage:
                    report.record_failure(failure)
                if not error:
                    yield record, collector


def map_segments[R, C: ResultCollector](
    records: Iterable[SegmentedRecording],
    process_segment: Callable[[SpeechSegment], R],
    threads: int,
    title: str,
    report: Report,
    create_collector: Callable[[], C],
) -> Iterator[tuple[SegmentedRecording, C]]:
    """Like `map_chunks`, but call `process_segment` on each speech segment, in parallel."""

    def process_chunks(segments: Iterable[SpeechSegment | None]) -> Iterator[R | None]:
        return ordered_map(
            lambda segment: process_segment(segment) if segment else None, segments, threads
        )

    split_chunks, reader_count = attrgetter("segmenter"), -(-threads // THREADS_PER_READER)
    return map_chunks(
        records, split_chunks, process_chunks, title, report, create_collector, reader_count
    )
