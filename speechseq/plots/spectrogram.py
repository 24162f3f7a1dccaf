"""Plot the waveform and wideband spectrogram of a span, with its word tiers."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
lazy import librosa

from speechseq.api.arguments import raise_unless_partial
from speechseq.api.index import Index
from speechseq.asr.options import RecognitionOptions
from speechseq.audio.buffers import SpeechSegment
from speechseq.audio.channels import select_distinct_channels
from speechseq.audio.decoding.reader import read_span
from speechseq.audio.vad import compute_band_powers
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import SAMPLE_RATE, Span, to_samples, to_seconds, to_seconds_array
from speechseq.core.transcript import Segment, Word
from speechseq.errors import InputError, OptionError
from speechseq.parallel import get_cpu_count
from speechseq.plots.figures import create_figure, sanitize_label, use_plot_style
from speechseq.plots.index_lookup import ensure_index, read_indexed_tracks
from speechseq.plots.tiers import ROW_HEIGHT_IN, draw_rows, select_words
lazy from speechseq.asr.registry import load_recognizer
lazy from speechseq.pipeline.hotwords import expand_hotword_templates
lazy from speechseq.pipeline.transcript_import.timestamps import TRANSCRIPT_EXTENSIONS, read_tracks

MIN_DURATION_S, MAX_DURATION_S = 0.08, 30.0
CONTEXT_S = 2.0  # on each side of the span, for recognition
WINDOW_SAMPLES, FFT_SIZE = 128, 512  # an 8 ms window resolves formants, like Praat's default
MAX_STFT_FRAMES, RANGE_DB = 2400, 55
MIN_PEAK_MAGNITUDE = 10 ** (-90 / 20)
MAX_ROWS = 6


@dataclass(frozen=True)
class Excerpt:
    """One channel of a span, with `CONTEXT_S` of audio on each side."""

    context: SpeechSegment
    span: Span

    @classmethod
    def from_file(cls, path: Path, requested_span: Span | None, channel: int | None) -> Excerpt:
        """Decode a span, by default the whole file, on `channel` or the first distinct one."""
        if requested_span and not (
            requested_span.start >= 0
            and MIN_DURATION_S <= requested_span.end - requested_span.start <= MAX_DURATION_S
        ):
            raise OptionError(
                f"--at must start at 0 or later and last from {MIN_DURATION_S} to "
                f"{MAX_DURATION_S:.0f} s, got {requested_span.start:g}-{requested_span.end:g}"
            )
        target = requested_span or Span(0, MAX_DURATION_S)
        start = max(0, target.start - CONTEXT_S)
        samples = read_span(path, Span(start, target.end + CONTEXT_S), raise_unless_partial)
        end = start + to_seconds(samples.shape[1])
        if not requested_span and end > MAX_DURATION_S:
            raise InputError(
                path, f"is over {MAX_DURATION_S:.0f} s long; choose a span of it with --at"
            )
        if end < target.start + MIN_DURATION_S:
            raise InputError(path, f"ends before {target.start + MIN_DURATION_S:g} s")
        span = Span(target.start, min(end, target.end))
        if channel is None:
            span_samples = samples[:, to_samples(span.start - start) : to_samples(span.end - start)]
            channel = select_distinct_channels(compute_band_powers(span_samples))[0]
        elif not 0 <= channel < len(samples):
            raise InputError(
                path,
                f"has no channel {channel}; channels are numbered from 0 to {len(samples) - 1}",
            )
        return cls(SpeechSegment(channel, to_samples(start), samples[channel]), span)

    @property
    def samples(self) -> FloatArray:
        start, end = (to_samples(time) - self.context.start for time in self.span)
        return self.context.samples[start:end]

    def compute_levels_db(self, hop: int) -> FloatArray:
        """Return the pre-emphasized spectrogram, (FFT_SIZE // 2 + 1, frames), peaking at 0 dB.

        Frame `i` is centered on sample `i * hop`. Near-silence is not amplified to the peak.
        """
        samples = self.samples
        emphasized = np.r_[np.float32(0), samples[1:] - 0.97 * samples[:-1]]
        magnitudes = np.abs(
            librosa.stft(emphasized, n_fft=FFT_SIZE, hop_length=hop, win_length=WINDOW_SAMPLES)
        )
        peak = max(float(magnitudes.max()), MIN_PEAK_MAGNITUDE)
        return np.asarray(librosa.amplitude_to_db(magnitudes, ref=peak, amin=1e-9), np.float32)

    def select_word_rows(self, tracks: list[list[Segment]]) -> list[list[Word]]:
        """Return each track's words in the span. A transcript without channels applies to all."""
        has_channels = any(segment.channel for track in tracks for segment in track)
        channel_tracks = (
            [s for s in t if not has_channels or s.channel == self.context.channel] for t in tracks
        )
        return [words for track in channel_tracks if (words := select_words(track, self.span))][
            :MAX_ROWS
        ]

    def recognize_speech(self, options: RecognitionOptions, threads: int) -> list[Segment]:
        recognizer = load_recognizer(expand_hotword_templates(options), threads)
        chunks = recognizer.create_chunks([self.context], threads)
        parts = recognizer.recognize_chunks([*chunks, None], threads)
        return [segment for part in parts for segment in part]


def spectrogram(
    recording: str | Path,
    at: tuple[float, float] | None = None,
    *,
    channel: int | None = None,
    index: Index | str | Path | None = None,
    transcript: str | Path | None = None,
    words: bool = True,
    max_hz: float = SAMPLE_RATE / 2,
    threads: int | None = None,
    **settings: Any,
) -> Figure:
    """Plot `recording` from `at[0]` to `at[1]` seconds, up to the frequency `max_hz`.

    The words come from `index` or `transcript`, or else are recognized with the options in
    `settings`. With `words=False`, none are drawn.
    """
    path, options = Path(recording), RecognitionOptions(**settings)
    if bool(index) + bool(transcript) + (not words) + (options != RecognitionOptions()) > 1:
        raise OptionError(
            "give only one of --index, --transcript, --no-words and recognition options"
        )
    excerpt = Excerpt.from_file(path, Span(*at) if at else None, channel)
    if transcript:
        tracks = _read_timed_tracks(Path(transcript), path)
    elif index:
        if not (tracks := read_indexed_tracks(ensure_index(index), path)):
            raise InputError(path, "has no words in the index; index it with --transcribe")
    else:
        tracks = [excerpt.recognize_speech(options, threads or get_cpu_count())] if words else []
    with use_plot_style():
        return _draw_excerpt(excerpt, excerpt.select_word_rows(tracks), path, max_hz)


def _read_timed_tracks(path: Path, recording: Path) -> list[list[Segment]]:
    extensions = [extension for extension in TRANSCRIPT_EXTENSIONS if extension != ".txt"]
    if path.suffix.lower() not in extensions:
        raise InputError(path, f"must have times, as {', '.join(extensions)} do; `align` adds them")
    is_unlinked = path.suffix.lower() == ".textgrid"  # its file name need not match the recording's
    return read_tracks(path, path.with_suffix("") if is_unlinked else recording, [], [])


def _draw_excerpt(excerpt: Excerpt, rows: list[list[Word]], path: Path, max_hz: float) -> Figure:
    span, samples = excerpt.span, excerpt.samples
    height_ratios = [0.55, 1.7, *[ROW_HEIGHT_IN] * len(rows)]
    figure = create_figure(max(6.3, 1.3 * (span.end - span.start)), 0.75 + sum(height_ratios))
    waveform_axes, spectrogram_axes, *tier_axes = figure.subplots(
        len(height_ratios), sharex=True, height_ratios=height_ratios
    )
    hop = math.ceil(len(samples) / MAX_STFT_FRAMES)
    frame_starts = np.arange(0, len(samples), hop)
    envelope = (
        np.minimum.reduceat(samples, frame_starts),
        np.maximum.reduceat(samples, frame_starts),
    )
    waveform_axes.fill_between(
        span.start + to_seconds_array(frame_starts), *envelope, color="0.15", lw=0.3
    )
    waveform_axes.set(
        yticks=[], title=f"{sanitize_label(path.name)}, channel {excerpt.context.channel}"
    )
    levels_db = excerpt.compute_levels_db(hop)
    left, right = (span.start + to_seconds(n - 0.5, hop) for n in (0, levels_db.shape[1]))
    # `librosa.display.specshow` would import pyplot into the caller's program.
    spectrogram_axes.imshow(
        levels_db,
        "Greys",
        aspect="auto",
        origin="lower",
        extent=(left, right, 0, SAMPLE_RATE / 2000),
        vmin=-RANGE_DB,
        vmax=0,
    )
    spectrogram_axes.set(xlim=span, ylim=(0, max_hz / 1000), ylabel="Frequency (kHz)")
    for time in {
        time for word in max(rows, key=len, default=[]) for time in (word.start, word.end)
    }:
        spectrogram_axes.axvline(time, color="#0072b2", lw=0.5, ls=(0, (3, 3)))
    for axes in figure.axes[:-1]:
        axes.tick_params(bottom=False)
    figure.axes[-1].set_xlabel("Time (s)")
    figure.get_layout_engine().set(h_pad=0.02, hspace=0)  # type: ignore[union-attr, call-arg]
    draw_rows(figure, list(zip(tier_axes, rows, strict=True)), span)
    return figure
