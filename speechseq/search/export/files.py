"""Export hits to separate files for each recording: tiers, labels and clips."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from speechseq.core.hits import Hit
from speechseq.errors import InputError, OptionError, collect_errors
from speechseq.filesystem.atomic import write_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.filesystem.scanning import create_output_namer, find_common_directory
from speechseq.formats.annotations.document import EXTENSIONS
from speechseq.formats.annotations.linked_media import find_media
from speechseq.formats.annotations.loader import open_document
from speechseq.index.catalog import CatalogEntry
from speechseq.search.export.annotations import LabeledHits, save_labels, save_tiers
from speechseq.search.export.tables import QueryResult
lazy from speechseq.search.export.clips import encode_clip, read_hit_audio

FILE_SUFFIXES = {"eaf": ".eaf", "textgrid": ".TextGrid", "audacity": ".labels.txt"}
CLIP_MARGIN_S = 0.1
MAX_NAME_CHARACTERS = 30  # of the label in a clip's file name, which is limited to 255 bytes

type ErrorHandler = Callable[[InputError], None]


class PathPolicy(Protocol):
    """The part of the output policy that an export needs. Both raise `OutputConflictError`."""

    def check_unprotected(self, path: Path) -> None: ...

    def check_new_recording(self, path: Path) -> None: ...


def save_by_recording(
    results: Sequence[QueryResult],
    format_name: str,
    output: Path,
    entries: Mapping[Path, CatalogEntry],
    policy: PathPolicy,
    on_error: ErrorHandler,
) -> None:
    """Save the hits in one of `PER_RECORDING_FORMATS`.

    `output` is a single file if it has the format's extension, and otherwise a directory.
    `entries` has every indexed recording. A file that fails is passed to `on_error`.
    """
    hits_by_recording: dict[Path, list[tuple[str, Hit]]] = {}
    for result in results:
        for hit in result.hits:
            hits_by_recording.setdefault(hit.path, []).append((result.label, hit))
    recordings, suffix = [*hits_by_recording], FILE_SUFFIXES.get(format_name, "")
    if output.suffix and suffix.lower().endswith(output.suffix.lower()):
        output_paths = dict.fromkeys(_select_recording(output, recordings, [*entries]), output)
    else:
        output_paths = _build_output_paths(recordings, output, [*entries], suffix)
    for recording, path in output_paths.items():
        hits = hits_by_recording[recording]
        with collect_errors(path, on_error):
            if format_name == "clips":
                _save_clips(path, hits, entries[recording], policy)
                continue
            # An annotation file is extended, not replaced, so it may also be an input.
            policy.check_unprotected(path)
            if format_name == "audacity":
                save_labels(path, hits)
            else:
                save_tiers(path, hits, entries[recording].duration_s)


def _select_recording(output_path: Path, recordings: list[Path], indexed: list[Path]) -> list[Path]:
    """Return at most one of `recordings`: the one whose hits belong in `output_path`."""
    if path_exists(output_path) and output_path.suffix.lower() in EXTENSIONS:
        media = find_media(open_document(output_path), indexed)
        linked = [path for path, _ in media if path in recordings]
        if recordings and not linked:
            cause = "none of the hits is in the linked recording; search that recording with --in"
            raise InputError(output_path, cause)
        return linked[:1]
    if len(recordings) > 1:
        raise OptionError(
            f"the hits are in {len(recordings)} recordings, but {output_path} can hold only one; "
            "pass a directory to -o, or search one recording with --in"
        )
    return recordings


def _build_output_paths(
    recordings: list[Path], directory: Path, indexed: list[Path], suffix: str
) -> dict[Path, Path]:
    """Put the output next to a recording under `directory`, and else mirror the indexed tree."""
    get_output_name, directory = create_output_namer(), directory.resolve()
    common_root = find_common_directory({path.parent for path in indexed} or [directory])
    output_paths = {}
    for path in recordings:
        root = directory if path.is_relative_to(directory) else common_root
        output_paths[path] = directory / (get_output_name(path, root) + suffix)
    return output_paths


def _save_clips(stem: Path, hits: LabeledHits, entry: CatalogEntry, policy: PathPolicy) -> None:
    for label, hit in hits:
        safe_label = re.sub(r'[<>:"/\\|?*]', "_", label)[:MAX_NAME_CHARACTERS]
        name = f"{stem.name} {hit.start:.2f}-{hit.end:.2f} ch{hit.channel} {safe_label}.wav"
        path = stem.with_name(name)
        if not path_exists(path, follow_symlinks=False):  # audio files are never overwritten
            policy.check_new_recording(path)
            samples, _ = read_hit_audio(hit, entry, CLIP_MARGIN_S)
            write_atomically(path, encode_clip(samples, "wav"))
