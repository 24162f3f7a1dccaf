"""Write TextGrid and EAF documents. A transcript gets a segment and a word tier per source."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

lazy from praatio.utilities.textgrid_io import getTextgridAsStr
lazy from pympi import Elan

from speechseq.core.transcript import Segment, Transcript
from speechseq.formats.annotations.media_urls import build_media_attributes
from speechseq.formats.annotations.praat_trigraphs import encode_trigraphs
from speechseq.formats.annotations.xml_text import sanitize_label

type Interval = tuple[int, int, str]  # (start_ms, end_ms, text)
type Tiers = Mapping[str, Sequence[Interval]]


def format_textgrid(transcript: Transcript) -> str:
    tiers = _build_tiers(transcript)
    ends = (end / 1000 for tier in tiers.values() for _, end, _ in tier)
    return build_textgrid(tiers, 0, max([0.001, transcript.duration, *ends]))


def format_eaf(transcript: Transcript, directory: Path) -> str:
    """Return `transcript` as an ELAN document that is to be saved in `directory`."""
    return build_eaf(_build_tiers(transcript), transcript.path, directory)


def build_textgrid(
    tiers: Tiers, start_s: float, end_s: float, *, long_format: bool = True, latin1: bool = False
) -> str:
    """Return a TextGrid from `start_s` to `end_s`. See `encode_trigraphs` for `latin1`."""
    bounds = {"xmin": start_s, "xmax": end_s}
    praat_tiers = [
        {
            "class": "IntervalTier",
            "name": name,
            "entries": [
                (start / 1000, end / 1000, encode_trigraphs(text, latin1=latin1))
                for start, end, text in tier
            ],
            **bounds,
        }
        for name, tier in tiers.items()
    ]
    style = "long_textgrid" if long_format else "short_textgrid"
    return str(getTextgridAsStr({"tiers": praat_tiers, **bounds}, style, True))


def build_eaf(tiers: Tiers, recording: Path, directory: Path | None = None) -> str:
    """Return a document whose link to `recording` works from `directory`."""
    document = Elan.Eaf(author="")
    document.remove_tier("default")
    document.media_descriptors.append(build_media_attributes(recording, directory))
    for name, tier in tiers.items():
        source = name.removesuffix(" words")
        has_word_tier = f"{source} words" in tiers
        document.add_tier(name, part=source if has_word_tier else " ".join(name.split()[:2]))
        for interval in tier:
            document.add_annotation(name, *interval)
    document.properties = [("lastUsedAnnotationId", document.maxaid)]
    text = ElementTree.tostring(Elan.to_adocument(document, True), "unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'


def _build_tiers(transcript: Transcript) -> dict[str, list[Interval]]:
    tiers, is_multichannel = {}, transcript.is_multichannel
    for channel in sorted({segment.channel for segment in transcript.segments} or {0}):
        segments_by_source: dict[str, list[Segment]] = {}
        for segment in transcript.segments:
            if segment.channel == channel:
                source = segment.format_source(channel=is_multichannel)
                segments_by_source.setdefault(source, []).append(segment)
        for name, segments in (segments_by_source or {f"channel {channel}": []}).items():
            words = (word for segment in segments for word in segment.words)
            tiers[name] = _build_intervals((s.start, s.end, s.text) for s in segments)
            tiers[f"{name} words"] = _build_intervals((w.start, w.end, w.word) for w in words)
        if disagreements := [d for d in transcript.disagreements if d.channel == channel]:
            spans = ((d.start, d.end, d.summary) for d in disagreements)
            tiers[f"channel {channel} disagreements"] = _build_intervals(spans)
    return tiers


def _build_intervals(spans: Iterable[tuple[float, float, str]]) -> list[Interval]:
    """Convert (start_s, end_s, text) to intervals that neither overlap nor are empty.

    ELAN and Praat reject both. The text of an empty interval is appended to the previous one.
    """
    intervals: list[Interval] = []
    for start_s, end_s, text in sorted(spans, key=lambda span: span[0]):
        label, start_ms, end_ms = sanitize_label(text), round(start_s * 1000), round(end_s * 1000)
        if intervals:
            start_ms = max(start_ms, intervals[-1][1])
        if end_ms > start_ms or not intervals:
            intervals.append((start_ms, max(end_ms, start_ms + 1), label))
        else:
            intervals[-1] = (*intervals[-1][:2], f"{intervals[-1][2]} {label}")
    return intervals
