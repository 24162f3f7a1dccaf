"""Reading and writing of manifests: JSON Lines files with one record per recording."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath

from speechseq.core.recording import Recording
from speechseq.core.report import Report
from speechseq.errors import InputError
from speechseq.filesystem.scanning import create_output_namer, find_common_directory
from speechseq.filesystem.text_files import read_lines
from speechseq.limits import MAX_RECORD_CHARACTERS
from speechseq.pipeline.output.policy import OutputPolicy
from speechseq.pipeline.record_serializers import Fields, detect_serializer, serialize_record
from speechseq.pipeline.records import Record, SegmentedRecording

STANDARD_STREAM = Path("-")


def write_manifest(records: Iterable[Record], path: Path, policy: OutputPolicy) -> Iterator[Record]:
    """Write each record and yield it. The file appears after the last record."""
    with policy.open_output(None if path == STANDARD_STREAM else path) as file:
        for record in records:
            line = json.dumps(serialize_record(record), ensure_ascii=False)
            file.write(line.encode(errors="backslashreplace") + b"\n")
            file.flush()
            yield record


def read_manifest(path: Path, report: Report) -> tuple[type, Iterable[Record]]:
    """Return the record type of the first line, and the records. Invalid ones go to `report`."""
    rows = _read_rows(path)
    first_row = next(rows, None)
    if first_row is None:
        raise InputError(path, "the manifest is empty")
    serializer, name_output = detect_serializer(first_row[1]), create_output_namer()
    line_numbers: dict[Path | str, int] = {}

    def parse_records() -> Iterator[Record]:
        for line_number, fields in chain([first_row], rows):
            if detect_serializer(fields) is not serializer:
                raise InputError(
                    path, f"line {line_number} has a different record type than line {first_row[0]}"
                )
            try:
                recording = _parse_recording(fields, path.parent, name_output)
                record = serializer.from_dict(fields, recording)
                for key in (Path(recording.real_path), recording.name):
                    if (earlier_line := line_numbers.setdefault(key, line_number)) != line_number:
                        raise ValueError(
                            f"duplicates the recording or the name of line {earlier_line}"
                        )
                yield record
            except InputError as error:
                report.record_failure(error)
            except KeyError as error:
                report.record_failure(
                    InputError(path, f"line {line_number} lacks the field {error}")
                )
            except (TypeError, ValueError, OverflowError, RecursionError) as error:
                report.record_failure(InputError(path, f"line {line_number}: {error}"))

    # Small records are read at once, so that later stages know the total and estimate the time.
    is_small = serializer.record_type in (Recording, SegmentedRecording)
    return serializer.record_type, list(parse_records()) if is_small else parse_records()


def _read_rows(path: Path) -> Iterator[tuple[int, Fields]]:
    for line_number, line in enumerate(read_lines(path, MAX_RECORD_CHARACTERS), 1):
        if line.strip():
            try:
                fields = json.loads(line)
            except ValueError as error:
                raise InputError(
                    path, f"line {line_number} is not a complete JSON object"
                ) from error
            except RecursionError as error:
                raise InputError(path, f"line {line_number} is nested too deeply") from error
            if not isinstance(fields, dict):
                raise InputError(
                    path, f'line {line_number} is not an object like {{"path": "a.wav"}}'
                )
            yield line_number, {key.strip().lower(): value for key, value in fields.items()}


def _parse_recording(
    fields: Fields, directory: Path, name_output: Callable[[Path, Path | None], str]
) -> Recording:
    """Return the recording of a line of a manifest in `directory`. The file need not exist."""
    path = directory / fields["path"]
    if not (name := fields.get("name")):
        parent = path.parent.resolve()
        name = name_output(parent / path.name, find_common_directory([directory.resolve(), parent]))
    if PurePosixPath(name).is_absolute() or Path(name).anchor or ".." in Path(name).parts:
        raise ValueError(f"name must be a relative path inside the output directory, got {name!r}")
    return Recording(path, name, os.path.realpath(path))
