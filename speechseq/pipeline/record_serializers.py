"""The manifest fields of each record type; see docs/chains.md."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speechseq.audio.segmentation import MAX_WINDOW_S, FixedSegmenter
from speechseq.core.recording import Recording
from speechseq.core.timing import Span, to_samples, to_seconds
from speechseq.core.transcript import Transcript
from speechseq.embedding.records import EmbeddedRecording, EmbeddedSegment, SegmentSpool
from speechseq.embedding.windows import compute_window_ids
from speechseq.errors import InputError
from speechseq.index.layout import FRAME_BYTES
from speechseq.models.config import CODE_BYTES, LIST_BYTES
from speechseq.options import CHANNEL_MODES, validate_choice
from speechseq.pipeline.records import (
    RecognizedRecording,
    Record,
    SegmentedRecording,
    TaggedRecording,
)
from speechseq.tagging.results import TaggedDocument

type Fields = dict[str, Any]


@dataclass(frozen=True)
class RecordSerializer[R]:
    """Converts records of `record_type` to and from the fields of a manifest line."""

    record_type: type[R]
    marker_key: str  # a key that the later entries of `SERIALIZERS` do not write
    to_dict: Callable[[R], Fields]
    from_dict: Callable[[Fields, Recording], R]  # also takes the recording that the line names


def serialize_record(record: Record) -> Fields:
    return next(s for s in SERIALIZERS if isinstance(record, s.record_type)).to_dict(record)


def detect_serializer(fields: Fields) -> RecordSerializer[Any]:
    """Return the first serializer whose marker key is in `fields`, by default the last one."""
    return next((s for s in SERIALIZERS if s.marker_key in fields), SERIALIZERS[-1])


def _recording_to_dict(recording: Recording) -> Fields:
    return {"path": str(recording.path.absolute()), "name": recording.name}


def _recording_from_dict(_fields: Fields, recording: Recording) -> Recording:
    return Recording.from_path(recording.path, recording.name)


def _segmented_to_dict(record: SegmentedRecording) -> Fields:
    segmenter = record.segmenter
    assert isinstance(segmenter, FixedSegmenter), "the segment times must have been detected"
    return _recording_to_dict(record.recording) | {
        "size": record.recording.size,
        "channels": segmenter.channels,
        "duration": segmenter.duration_s,
        "stretches": [
            {"channel": channel, "start": span.start, "end": span.end}
            for channel, span in segmenter.spans
        ],
    }


def _segmented_from_dict(fields: Fields, recording: Recording) -> SegmentedRecording:
    recording = _recording_from_dict(fields, recording)
    channels: Any = str(fields.get("channels", "auto")).lower()
    validate_choice("channels", channels, CHANNEL_MODES)
    if int(fields.get("size", recording.size)) != recording.size:
        raise InputError(recording.path, "has changed since the manifest was written")
    spans = [_span_from_dict(span) for span in fields["stretches"]]
    return SegmentedRecording(recording, FixedSegmenter(recording.path, channels, spans))


def _span_from_dict(fields: Fields) -> tuple[int, Span]:
    span = Span(float(fields["start"]), float(fields["end"]))
    channel = int(dict(fields).get("channel", 0))
    sample_count = to_samples(span.end) - to_samples(span.start)
    if channel < 0:
        raise ValueError(f"a segment's channel must be at least 0, got {channel}")
    if span.start < 0:
        raise ValueError(f"a segment's start must be at least 0, got {span.start}")
    if not 0 < sample_count <= to_samples(MAX_WINDOW_S):
        raise ValueError(
            f"a segment's duration must be in (0, {MAX_WINDOW_S}] seconds, "
            f"got start {span.start} and end {span.end}"
        )
    return channel, span


def _embedded_to_dict(record: EmbeddedRecording) -> Fields:
    return _recording_to_dict(record.recording) | {
        "size": record.recording.size,
        "modified_ns": record.recording.modified_ns,
        "changed_ns": record.recording.changed_ns,
        "digest": record.recording.digest,
        "selection": record.selection,
        "duration": record.duration_s,
        "damage": record.damage,
        "model": record.model_digest,
        "stretches": [
            {
                "channel": segment.channel,
                "start": to_seconds(segment.start),
                "frames": b64encode(segment.frames.tobytes()).decode(),
                "codes": b64encode(segment.codes.tobytes()).decode(),
            }
            for segment in record.segments
        ],
    }


def _embedded_from_dict(fields: Fields, recording: Recording) -> EmbeddedRecording:
    recording = replace(
        recording,
        size=int(fields["size"]),
        modified_ns=int(fields["modified_ns"]),
        changed_ns=int(fields.get("changed_ns", 0)),
        digest=str(fields.get("digest", "")),
    )
    segments = SegmentSpool(map(_embedded_segment_from_dict, fields["stretches"]))
    damage = fields["damage"] and str(fields["damage"])
    selection, duration_s = str(fields["selection"]), float(fields["duration"])
    return EmbeddedRecording(recording, selection, duration_s, damage, fields["model"], segments)


def _embedded_segment_from_dict(fields: Fields) -> EmbeddedSegment:
    frames = np.frombuffer(b64decode(fields["frames"]), np.uint8).reshape(-1, FRAME_BYTES)
    codes = np.frombuffer(b64decode(fields["codes"]), np.uint8).reshape(-1, LIST_BYTES + CODE_BYTES)
    if not len(frames) or len(codes) != len(compute_window_ids(len(frames))):
        raise ValueError(f"a segment's {len(frames)} frames do not match its {len(codes)} codes")
    start = to_samples(float(fields["start"]))
    return EmbeddedSegment(int(fields["channel"]), start, frames, codes)


def _recognized_to_dict(record: RecognizedRecording) -> Fields:
    header = _recording_to_dict(record.recording)
    # The keys of `header` come first, and its path takes precedence.
    return header | record.transcript.to_dict() | header


def _recognized_from_dict(fields: Fields, recording: Recording) -> RecognizedRecording:
    return RecognizedRecording(
        recording, replace(Transcript.from_dict(fields), path=recording.path)
    )


def _tagged_to_dict(record: TaggedRecording) -> Fields:
    return (
        _recognized_to_dict(record.recognized)
        | record.tagged.to_dict()
        | _recording_to_dict(record.recording)
        | {"slot_names": record.slot_names}
    )


def _tagged_from_dict(fields: Fields, recording: Recording) -> TaggedRecording:
    return TaggedRecording(
        _recognized_from_dict(fields, recording),
        replace(TaggedDocument.from_dict(fields), path=recording.path),
        [str(name) for name in fields["slot_names"]],
    )


SERIALIZERS: list[RecordSerializer[Any]] = [
    RecordSerializer(TaggedRecording, "slot_names", _tagged_to_dict, _tagged_from_dict),
    RecordSerializer(RecognizedRecording, "segments", _recognized_to_dict, _recognized_from_dict),
    RecordSerializer(EmbeddedRecording, "model", _embedded_to_dict, _embedded_from_dict),
    RecordSerializer(SegmentedRecording, "stretches", _segmented_to_dict, _segmented_from_dict),
    RecordSerializer(Recording, "path", _recording_to_dict, _recording_from_dict),
]
