"""Embedding of speech segments during recognition, so that each file is decoded only once."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from speechseq.audio.buffers import SpeechSegment
from speechseq.core.recording import Recording
from speechseq.embedding.records import EmbeddedRecording, EmbeddedSegment, SegmentSpool
from speechseq.pipeline.records import SegmentedRecording
lazy from speechseq.embedding.model import SearchModel

type PendingEmbeddings = deque[Future[EmbeddedSegment]]


def build_embedded_record(
    record: SegmentedRecording, model: SearchModel, spool: SegmentSpool
) -> EmbeddedRecording:
    """Combine the embeddings in `spool` with the metadata of the fully decoded `record`."""
    metadata = record.segmenter.selection, record.segmenter.duration_s, record.damage
    return EmbeddedRecording(record.recording.with_digest(), *metadata, model.weights.digest, spool)


class InlineEmbedder:
    """Embeds speech segments on a thread pool as the recognizer consumes them.

    The queue needs no bound, because embedding is much faster than recognition.
    """

    def __init__(self, model: SearchModel, threads: int) -> None:
        self._model, self._pool = model, ThreadPoolExecutor(threads)
        self._in_progress: dict[Recording, tuple[SegmentSpool, PendingEmbeddings]] = {}

    def iterate_segments(self, record: SegmentedRecording) -> Iterator[SpeechSegment]:
        """Yield the speech segments of `record`, and submit each one for embedding."""
        spool, pending = self._in_progress[record.recording] = SegmentSpool(), deque()
        for segment in record.segmenter:
            pending.append(self._pool.submit(self._model.embed_segment, segment))
            while pending and pending[0].done():
                spool.append(pending.popleft().result())
            yield segment

    def collect_result(self, record: SegmentedRecording) -> EmbeddedRecording:
        """Wait for the embeddings of `record`, whose segments must all have been consumed."""
        spool, pending = self._in_progress.pop(record.recording)
        for future in pending:
            spool.append(future.result())
        return build_embedded_record(record, self._model, spool)
