"""Build test recordings from the demo's synthetic speech."""

from functools import cache
from pathlib import Path

import av
import numpy as np

import speechseq
from speechseq.audio.decoding.reader import read_span
from speechseq.core.timing import SAMPLE_RATE, Span
from speechseq.text.normalization import verbalize_text

DEMO = Path(speechseq.__file__).parent / "demo"
SPEECH_DIRECTORY = Path(__file__).parents[1] / "speech"
DEMO_NAMES = ("harbour", "storm", "market", "school", "letter", "garden")
LIGHTHOUSE_RECORDINGS = {"harbour", "storm", "letter"}
LIGHTHOUSE = DEMO / "queries/lighthouse.opus"
CLEAR_SCORE = 0.35  # midway between the demo's true and false hits


def find_matching_recordings(index, query=LIGHTHOUSE, **options):
    """Return the stems of the recordings with a hit of at least `CLEAR_SCORE`."""
    return {
        hit.path.stem for hit in index.search(query, top=None, min_score=CLEAR_SCORE, **options)
    }


@cache
def load_speech(name, directory="corpus"):
    """Return mono samples. `directory` is relative to `DEMO`, or is `SPEECH_DIRECTORY`."""
    return read_span(DEMO / directory / f"{name}.opus", Span(0, 60))[0]


def to_spoken_form(text):
    """Return `text` as lowercase, verbalized words."""
    return " ".join(verbalize_text(text))


def list_words(transcript):
    return [word for segment in transcript.segments for word in segment.words]


def make_noise(seconds, level=0.0, seed=0):
    """Return white noise with standard deviation `level`: digital silence by default."""
    noise = np.random.default_rng(seed).standard_normal(round(seconds * SAMPLE_RATE))
    return (level * noise).astype(np.float32)


def stack_channels(*channels):
    """Return (channels, samples), zero-padded to the sample_count channel."""
    sample_count = max(map(len, channels))
    return np.stack([np.pad(channel, (0, sample_count - len(channel))) for channel in channels])


def save_audio(path, samples, codec="pcm_s16le", rate=SAMPLE_RATE, container=None, jump=None):
    """Encode 16 kHz `samples` at the sample rate `rate`, and return the path.

    With `jump` = (time_s, gap_s), timestamps from `time_s` on are shifted by `gap_s`.
    """
    samples = np.atleast_2d(samples).astype(np.float32)
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(samples)]
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    with av.open(str(path.absolute()), "w", format=container) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            if jump and packet.pts is not None and packet.pts * packet.time_base >= jump[0]:
                packet.pts = packet.dts = packet.pts + round(jump[1] / packet.time_base)
            file.mux(packet)
    return path
