"""Packing of speech segments into chunks, and the mapping from frames back to time."""

import numpy as np
import pytest

from speechseq.asr.chunking import pack_segments
from speechseq.asr.hybrid.recognizer import ENCODER_INFO
from speechseq.audio.buffers import SpeechSegment
from speechseq.core.timing import ENCODER_HOP, SAMPLE_RATE
from tests.support.audio import DEMO_NAMES, load_speech


def test_every_frame_maps_back_to_its_source_samples():
    long_speech = np.concatenate([load_speech(name) for name in DEMO_NAMES[:4]])[: 24 * SAMPLE_RATE]
    segments = [
        SpeechSegment(0, 640, long_speech),
        SpeechSegment(0, 64_000_000, load_speech("village", "queries")),
    ]
    chunks = list(ENCODER_INFO.pack_chunks(segments))
    assert len(chunks) == 2
    assert all(chunk.frame_count * ENCODER_HOP <= 18 * SAMPLE_RATE for chunk in chunks)
    sliced_chunk = chunks[1].slice_frames(100, chunks[1].frame_count - 20)
    retained_energy = 0
    for chunk in [*chunks, sliced_chunk]:
        assert len(chunk.compute_features(ENCODER_INFO.features)) == 2 * chunk.frame_count
        for frame, samples in enumerate(
            chunk.compute_features(lambda x: x.reshape(-1, ENCODER_HOP))
        ):
            start = round(chunk.frames_to_span(frame, frame + 1).start * SAMPLE_RATE)
            segment = segments[1] if start >= segments[1].start else segments[0]
            expected = segment.samples[start - segment.start :][:ENCODER_HOP]
            if len(expected) == ENCODER_HOP and expected.std() > 1e-3:
                assert np.corrcoef(expected, samples)[0, 1] > 0.999
                if chunk is not sliced_chunk:
                    retained_energy += np.square(expected).sum()
    total_energy = sum(np.square(segment.samples).sum() for segment in segments)
    assert retained_energy == pytest.approx(total_energy, rel=1e-3)
    assert sum(chunk.frame_count for chunk in chunks) * ENCODER_HOP < len(long_speech)


@pytest.mark.parametrize(("max_duration_s", "frame_shift_s"), [(2, 0.08), (8, 0.01), (28, 0.08)])
def test_chunks_respect_max_duration_and_frame_shift(max_duration_s, frame_shift_s):
    samples = np.concatenate([load_speech(name) for name in DEMO_NAMES])
    segments = [SpeechSegment(0, 0, samples)]
    chunks = list(pack_segments(segments, max_duration_s, frame_shift_s, frames_per_block=1))
    assert max(chunk.frame_count for chunk in chunks) <= round(max_duration_s / frame_shift_s)
    frame_indices = np.concatenate([chunk.get_frame_times() for chunk in chunks]) / frame_shift_s
    np.testing.assert_allclose(frame_indices, frame_indices.round(), atol=0.01)
    assert (np.diff(frame_indices) > 0.5).all()
    is_retained = np.isin(np.arange(len(samples)) // chunks[0].frame_hop, frame_indices.round())
    assert np.square(samples[is_retained]).sum() > 0.999 * np.square(samples).sum()
