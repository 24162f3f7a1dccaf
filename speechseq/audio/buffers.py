"""Sample buffers whose offsets are in presentation time, the time that a media player shows."""

from dataclasses import dataclass

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import Span, to_seconds

BLOCK_DURATION_S = 5.0


@dataclass(frozen=True)
class AudioBlock:
    """Consecutive 16 kHz samples, shaped (channels, samples), that begin at sample `start`."""

    start: int
    samples: FloatArray

    @property
    def end(self) -> int:
        return self.start + int(self.samples.shape[1])

    def copy_into(self, destination: AudioBlock) -> None:
        """Copy the samples that overlap `destination` in time into it."""
        start, end = max(self.start, destination.start), min(self.end, destination.end)
        if end > start:
            overlap = self.samples[
                : len(destination.samples), start - self.start : end - self.start
            ]
            destination.samples[
                : len(overlap), start - destination.start : end - destination.start
            ] = overlap


@dataclass(frozen=True)
class SpeechSegment:
    """Speech on one channel, beginning at sample `start` of the recording."""

    channel: int
    start: int
    samples: FloatArray
    speech_probability: float = 1.0  # the maximum, if the neural VAD has run

    @property
    def span(self) -> Span:
        return Span(to_seconds(self.start), to_seconds(self.start + len(self.samples)))
