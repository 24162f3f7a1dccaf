"""Keyword spotting in the stored CTC posteriors, which finds words that a transcript lacks."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from speechseq.asr.ctc.keyword_spotting import spot_keyword, unpack_posteriors
from speechseq.core.timing import ENCODER_HOP, to_seconds
from speechseq.embedding.records import FRAMES_PER_HOUR
from speechseq.index.scope import SearchScope
from speechseq.index.transcript_keys import get_digest
from speechseq.index.transcripts import TranscriptStore
from speechseq.text.tokenization import strip_diacritics

MAX_SPELLINGS = 4
MAX_FRAMES = 50 * FRAMES_PER_HOUR  # spotting scans all posteriors, so a larger scope skips it
# The cost limit of a path. Above it, the calibrated score would be negligible.
BASE_COST, COST_PER_LETTER = 6, 1.5
MAX_LETTER_S = 0.5  # a path with a longer mean duration per letter crosses a pause


class SpottedKeyword(NamedTuple):
    """A CTC path for `spelling` in the posteriors of transcript `key`. Times are in seconds."""

    key: str
    channel: int
    start: float
    end: float
    cost: int
    spelling: str


def spot_phrase(
    transcripts: TranscriptStore, scope: SearchScope, forms: Sequence[Sequence[str]]
) -> Iterator[SpottedKeyword]:
    """Yield the detections of those `forms` that have at least four characters, all English."""
    texts = dict.fromkeys(strip_diacritics(" ".join(form)) for form in forms)
    spellings = [text for text in texts if re.fullmatch("[a-z ]{4,}", text)][:MAX_SPELLINGS]
    frame_count = sum(int(np.diff(shard.live_frame_ranges).sum()) for shard in scope.shards)
    if not spellings or frame_count > MAX_FRAMES:
        return
    for batch in transcripts.iterate_posterior_batches():
        chunks = [chunk for chunk in batch if scope.find_recording_ids(get_digest(chunk.key))]
        if not chunks:
            continue
        chunk_frames = [unpack_posteriors(chunk.payload) for chunk in chunks]
        frames, chunk_ends = np.concatenate(chunk_frames), np.cumsum([*map(len, chunk_frames)])
        costs = np.ascontiguousarray(frames["costs"].T)
        for spelling in spellings:
            max_cost = BASE_COST + COST_PER_LETTER * len(spelling)
            for first_frame, last_frame, cost in spot_keyword(costs, spelling, max_cost):
                key, channel, _ = chunks[np.searchsorted(chunk_ends, first_frame, "right")]
                first_s, last_s = frames["time"][[first_frame, last_frame]].tolist()
                if 0 <= last_s - first_s < MAX_LETTER_S * len(spelling):
                    span = round(first_s, 3), round(last_s + to_seconds(ENCODER_HOP), 3)
                    yield SpottedKeyword(key, channel, *span, cost, spelling)
