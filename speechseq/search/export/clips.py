"""Read the audio of a hit, and encode it as a clip."""

import io

import av
import numpy as np

from speechseq.audio.channels import downmix_channels
from speechseq.audio.decoding.reader import read_span
from speechseq.core.arrays import FloatArray
from speechseq.core.hits import Hit
from speechseq.core.timing import SAMPLE_RATE, Span
from speechseq.errors import InputError
from speechseq.index.catalog import CatalogEntry

CODECS = {"wav": "pcm_s16le", "mp3": "libmp3lame"}
MP3_BITS_PER_S = 48_000


def apply_channel_mode(samples: FloatArray, entry: CatalogEntry) -> FloatArray:
    """Return `samples`, (channels, samples), as indexed: downmixed after `--channels mix`."""
    return downmix_channels(samples) if entry.is_mixed and samples.size else samples


def read_hit_audio(hit: Hit, entry: CatalogEntry, margin_s: float) -> tuple[FloatArray, Span]:
    """Return the samples of the hit's channel, with `margin_s` on each side, and their span."""
    span = Span(max(0, hit.start - margin_s), hit.end + margin_s)
    samples = read_span(hit.path, span, verified_duration_s=entry.verified_duration_s)
    samples = apply_channel_mode(samples, entry)
    if hit.channel >= len(samples) or not samples.size:
        raise InputError(hit.path, "has changed since it was indexed")
    return samples[hit.channel], span


def encode_clip(samples: FloatArray, format_name: str) -> bytes:
    """Encode mono `samples` in a format of `CODECS`, scaled down if they would clip."""
    peak = np.float32(max(1, np.abs(samples).max()))
    frame = av.AudioFrame.from_ndarray(samples[None] / peak, "fltp", "mono")
    frame.sample_rate, content = SAMPLE_RATE, io.BytesIO()
    with av.open(content, "w", format=format_name) as file:
        stream = file.add_stream(CODECS[format_name], rate=SAMPLE_RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.cctx.bit_rate = MP3_BITS_PER_S
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()
