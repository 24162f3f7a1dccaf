"""Split the corpus sample into training frames and held-out frames."""

import zlib
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from speechseq.pipeline.reindexing import AudioSource
from speechseq.search.discovery.sampling import BLOCKS_PER_RECORDING, FrameSample

HELD_OUT_PERIOD, LABELED_HELD_OUT_PERIOD = 7, 3  # one unit in this many is held out


def select_held_out_frames(
    sample: FrameSample, sources: Mapping[int, AudioSource], labeled_block_ids: Collection[int]
) -> NDArray[np.bool_]:
    """Return a mask over the frames of `sample` that is True where they are held out.

    Whole recordings are held out, or blocks or segments if there are too few. The split hashes file
    names and sizes, so it is the same in later runs on the same corpus.
    """
    recording_ids, block_indices = np.divmod(sample.block_ids, BLOCKS_PER_RECORDING)
    rows = np.stack([recording_ids, block_indices, sample.segments["start"]], axis=1).tolist()
    segment_keys = [
        (sources[recording_id][0].path.name, sources[recording_id][0].size, *rest)
        for recording_id, *rest in rows
    ]
    is_labeled = np.isin(
        recording_ids, [block_id // BLOCKS_PER_RECORDING for block_id in labeled_block_ids]
    )
    is_held_out = np.zeros(len(segment_keys), bool)
    for in_group, period in ((is_labeled, LABELED_HELD_OUT_PERIOD), (~is_labeled, HELD_OUT_PERIOD)):
        for key_length in (2, 3, 4):
            hashes = np.array(
                [zlib.crc32(ascii(key[:key_length]).encode()) for key in segment_keys]
            )
            if len(units := np.unique(hashes[in_group])) >= 2 * period:
                break
        is_held_out |= in_group & np.isin(hashes, units[: round(len(units) / period)])
    return is_held_out[sample.frame_to_segment]
