"""Export hits as ELAN or Praat tiers, or as Audacity labels."""

import math
import re
import stat
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path

from speechseq.core.hits import Hit
from speechseq.errors import InputError
from speechseq.filesystem.atomic import write_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.formats.annotations.document import HITS_TIER, Annotation, build_new_tiers
from speechseq.formats.annotations.linked_media import find_origin_ms
from speechseq.formats.annotations.loader import open_document
from speechseq.formats.annotations.writers import build_eaf, build_textgrid
from speechseq.formats.annotations.xml_text import sanitize_label

AUDACITY_LABEL = re.compile(rb"(\xef\xbb\xbf)?[-\d.,\\]+\t")
PADDED_TIME = re.compile(rb"[.,](\d*?)0*\t")

type LabeledHits = Sequence[tuple[str, Hit]]  # (query label, hit), all in one recording


def save_tiers(path: Path, hits: LabeledHits, duration_s: float) -> None:
    """Add `hits` as new tiers to the ELAN or Praat file `path`, which is created if absent.

    `duration_s` is that of the recording. Existing content is preserved.
    """
    recording, is_elan = hits[0][1].path, path.suffix.lower() == ".eaf"
    if is_elan:
        template = build_eaf({}, recording, path.parent)
    else:
        template = build_textgrid({"notes": []}, 0, duration_s)
    document = open_document(path, None if path_exists(path) else template.encode())
    origin_ms = find_origin_ms(document, recording) if is_elan else 0
    if origin_ms is None:
        raise InputError(path, f"is not linked to {recording}, so no hits were added")
    min_ms, max_ms = document.bounds_ms
    annotations_by_channel: dict[int, list[Annotation]] = {}
    for label, hit in hits:
        start_ms = math.ceil(max(min_ms, round(hit.start * 1000) - origin_ms))
        end_ms = math.floor(min(max_ms, round(hit.end * 1000) - origin_ms))
        if start_ms < end_ms:
            annotation = Annotation(start_ms, end_ms, _format_label(label, hit))
            annotations_by_channel.setdefault(hit.channel, []).append(annotation)
    tiers: dict[str, list[Annotation]] = {}
    for channel, annotations in sorted(annotations_by_channel.items()):
        tiers |= build_new_tiers(document, f"{HITS_TIER} {channel}", annotations)
    if tiers:
        _write_unless_read_only(path, document.with_tiers(tiers))
    if skipped_count := len(hits) - sum(map(len, annotations_by_channel.values())):
        raise InputError(path, f"skipped {skipped_count} hits outside the file's time range")


def save_labels(path: Path, hits: LabeledHits) -> None:
    """Append to the Audacity label file `path` those `hits` that it does not have yet."""
    content = path.read_bytes() if path_exists(path) else b""
    if not all(AUDACITY_LABEL.match(line) for line in content.splitlines() if line.strip()):
        raise InputError(path, "is not an Audacity label file, so no hits were added")
    existing = set(map(_normalize_label_line, content.splitlines()))
    lines = (
        f"{hit.start:.3f}\t{hit.end:.3f}\t{_format_label(label, hit)}\n".encode()
        for label, hit in sorted(hits, key=lambda pair: pair[1].start)
    )
    new_lines = [line for line in lines if _normalize_label_line(line) not in existing]
    if content and not content.endswith(b"\n"):
        content += b"\n"
    _write_unless_read_only(path, content + b"".join(new_lines))


def _normalize_label_line(line: bytes) -> bytes:
    """Make lines comparable: Audacity rewrites 1.25 as 1.250000, or as 1,250000."""
    return PADDED_TIME.sub(rb".\1\t", line.removeprefix(BOM_UTF8), count=2).strip()


def _write_unless_read_only(path: Path, content: bytes) -> None:
    if path_exists(path) and not path.stat().st_mode & stat.S_IWUSR:
        raise InputError(path, "is read-only, so no hits were added")
    write_atomically(path, content)


def _format_label(label: str, hit: Hit) -> str:
    suffix = ", by text" if hit.found_by == "text" else ""
    return f"{sanitize_label(label)} ({hit.score:.2f}{suffix})"
