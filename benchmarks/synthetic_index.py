"""Large synthetic indexes: perturbed copies of real frames and codes, stored by the real writer."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np
from vector_compression import build_real_index, reconstruct_segments

from speechseq.core.recording import Recording
from speechseq.core.timing import EMBEDDING_HOP, to_seconds
from speechseq.embedding.records import (
    FRAMES_PER_HOUR,
    EmbeddedRecording,
    EmbeddedSegment,
    SegmentSpool,
)
from speechseq.index.lifecycle import open_writer
from speechseq.models.config import CODE_BYTES, LIST_BYTES

SEGMENTS_PER_FILE = 4
FILES_PER_DIRECTORY = 100
CHANGED_CODE_BYTES = 4


def perturb_segment(
    segment: EmbeddedSegment, start: int, rng: np.random.Generator
) -> EmbeddedSegment:
    """Copy `segment` to sample offset `start`, with noise.

    Half of the frame values change by one quantization level, and an eighth of each code is random.
    """
    flips = (
        np.frombuffer(rng.bytes(segment.frames.size), np.uint8).reshape(segment.frames.shape) & 0x11
    )
    codes, offset = segment.codes.copy(), LIST_BYTES + rng.integers(CODE_BYTES - CHANGED_CODE_BYTES)
    codes[:, offset : offset + CHANGED_CODE_BYTES] = rng.integers(
        256, size=(len(codes), CHANGED_CODE_BYTES)
    )
    return EmbeddedSegment(0, start, segment.frames ^ flips, codes)


def build_synthetic_indexes(
    speech_directory: Path, work_directory: Path, sizes_h: list[int]
) -> None:
    """Build `work/HOURS/index` for each size, with placeholder files in `work/HOURS/corpus`."""
    index, rng = build_real_index(speech_directory, work_directory)[0], np.random.default_rng(0)
    real_segments = [
        segment
        for shard in index.store.open_shards()
        for segment in reconstruct_segments(index, shard)
    ]
    source = cycle([real_segments[n] for n in rng.permutation(len(real_segments))])
    for hours in sizes_h:
        with open_writer(work_directory / f"{hours}/index") as writer:
            frame_count = file_count = 0
            while frame_count < hours * FRAMES_PER_HOUR:
                path = (
                    work_directory
                    / f"{hours}/corpus/{file_count // FILES_PER_DIRECTORY}/{file_count}.wav"
                )
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(str(file_count))
                spool = SegmentSpool()
                for segment in islice(source, SEGMENTS_PER_FILE):
                    spool.append(perturb_segment(segment, spool.frame_count * EMBEDDING_HOP, rng))
                metadata = "auto", to_seconds(spool.frame_count, EMBEDDING_HOP), None
                recording = Recording.from_path(path).with_digest()
                model_digest = index.store.weights.digest
                writer.add_recording(EmbeddedRecording(recording, *metadata, model_digest, spool))
                frame_count, file_count = frame_count + spool.frame_count, file_count + 1
