"""Batches a stream of chunks for encoding, language identification and decoding."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from speechseq.asr.base import ChunkStream
from speechseq.asr.chunking import AudioChunk
from speechseq.asr.whisper.decoding import DecodingJob, SecondPass
from speechseq.asr.whisper.encoded_chunk import EncodedChunk
from speechseq.asr.whisper.encoding import ChunkEncoder
from speechseq.asr.whisper.language_id import LanguageHistory
from speechseq.core.transcript import Segment
from speechseq.models.whisper.decoder_backend import MAX_BATCH_CHUNKS
from speechseq.parallel import open_thread_pool

# The chunk is None at the end of a recording, and its encoding is None if it has no speech.
type EncodedItem = tuple[AudioChunk | None, EncodedChunk | None]

MAX_BATCH_ITEMS = 4 * MAX_BATCH_CHUNKS  # includes chunks without speech, and ends of recordings
LANGUAGE_ID_BATCH_FRAMES = 2000


def decode_in_batches(
    chunks: ChunkStream, chunk_encoder: ChunkEncoder, second_pass: SecondPass, threads: int
) -> Iterator[list[Segment]]:
    """Yield the segments of each item of `chunks`, in order. The three stages share one pool."""

    def encode_item(chunk: AudioChunk | None) -> EncodedItem:
        return chunk, chunk_encoder.encode_chunk(chunk) if chunk else None

    def create_jobs(batch: list[EncodedItem]) -> list[list[DecodingJob] | None]:
        job_lists = chunk_encoder.create_batch_jobs([encoded for _, encoded in batch])
        return [jobs if chunk else None for (chunk, _), jobs in zip(batch, job_lists, strict=True)]

    def decode_batch(batch: list[list[DecodingJob]]) -> list[list[Segment]]:
        results = iter(second_pass.decode_jobs([job for jobs in batch for job in jobs]))
        return [[segment for _ in jobs for segment in next(results)] for jobs in batch]

    with open_thread_pool(threads) as pool:
        items = pool.map(encode_item, chunks, tasks_per_thread=2)
        job_lists = chain.from_iterable(
            pool.map(create_jobs, _batch_for_language_id(items), tasks_per_thread=1)
        )
        batches = _batch_for_decoding(_apply_language_priors(job_lists), threads)
        for segment_lists in pool.map(decode_batch, batches, tasks_per_thread=2):
            yield from segment_lists


def _batch_for_language_id(items: Iterable[EncodedItem]) -> Iterator[list[EncodedItem]]:
    """Yield batches with about as much speech as one decoder step can score."""
    batch: list[EncodedItem] = []
    for item in items:
        batch.append(item)
        frame_count = sum(encoded.chunk.frame_count for _, encoded in batch if encoded)
        if len(batch) >= MAX_BATCH_CHUNKS or frame_count > LANGUAGE_ID_BATCH_FRAMES:
            yield batch
            batch = []
    yield batch


def _apply_language_priors(
    job_lists: Iterable[list[DecodingJob] | None],
) -> Iterator[list[DecodingJob]]:
    """Bias each job toward the earlier languages of its channel. None ends a recording."""
    history = LanguageHistory()
    for jobs in job_lists:
        if jobs is None:
            history = LanguageHistory()
        updated_jobs = []
        for job in jobs or []:
            scores = history.update_priors(job.encoded.chunk.channel, job.language_scores)
            updated_jobs.append(replace(job, language_scores=scores))
        yield updated_jobs


def _batch_for_decoding(
    job_lists: Iterable[list[DecodingJob]], threads: int
) -> Iterator[list[list[DecodingJob]]]:
    batch: list[list[DecodingJob]] = []
    for jobs in job_lists:
        if sum(map(len, batch)) >= MAX_BATCH_CHUNKS or len(batch) > MAX_BATCH_ITEMS:
            yield batch
            batch = []
        batch.append(jobs)
    # The last batch is divided among the threads, so that none is idle at the end.
    size = -(-len(batch) // threads)
    yield from (batch[start : start + size] for start in range(0, len(batch), size or 1))
