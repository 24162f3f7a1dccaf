"""The append-only journal of the outputs in a directory, with one JSON array per line.

There are three kinds of line:

- `JournalEntry.to_list()`: an output of a recording.
- `[name, digest, command]`: a file that `-o FILE` or `save FILE` named.
- `[name]`: an output that was moved to another name.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speechseq.core.recording import Recording
from speechseq.errors import name_os_errors
from speechseq.hashing import compute_digest

JOURNAL_NAME = ".speechseq-outputs"
MOVED_PREFIX = "moved "  # precedes the stored job if `JournalEntry.has_old_path`


@dataclass(frozen=True, kw_only=True, slots=True)
class JournalEntry:
    """One version of an output file, and the state of the recording that it was written for.

    Output directories may be shared, so the recording's directory is stored only as a digest.
    The fields from `file_name` to `digest` describe the recording.
    """

    output: str
    content_digest: str  # empty for a file that a user wrote
    job: str  # the fingerprint of the model and the options; see `format_job`
    damage: str | None  # the recording's decode error, if any
    directory_digest: str
    file_name: str
    size: int
    modified_ns: int
    changed_ns: int
    directory_id: str
    digest: str
    has_old_path: bool = False  # the output still names the path that its recording moved from

    @classmethod
    def from_recording(
        cls, output: str, content_digest: str, job: str, damage: str | None, source: Recording
    ) -> JournalEntry:
        directory, file_name = os.path.split(source.real_path)
        return cls(
            output=output,
            content_digest=content_digest,
            job=job,
            damage=damage,
            directory_digest=compute_digest(directory),
            file_name=file_name,
            size=source.size,
            modified_ns=source.modified_ns,
            changed_ns=source.changed_ns,
            directory_id=source.directory_id,
            digest=source.digest,
        )

    @classmethod
    def from_list(cls, values: Sequence[Any]) -> JournalEntry:
        """Parse a line of the journal. Raise `ValueError` or `TypeError` if it is malformed."""
        output, content_digest, job, damage, directory_digest, file_name, *file_state = values
        size, modified_ns, changed_ns, directory_id, digest = file_state
        return cls(
            output=output,
            content_digest=content_digest,
            job=str.removeprefix(job, MOVED_PREFIX),
            has_old_path=job.startswith(MOVED_PREFIX),
            damage=damage,
            directory_digest=directory_digest,
            file_name=file_name,
            size=size,
            modified_ns=modified_ns,
            changed_ns=changed_ns,
            directory_id=directory_id,
            digest=digest,
        )

    def to_list(self) -> list[object]:
        return [
            self.output,
            self.content_digest,
            MOVED_PREFIX + self.job if self.has_old_path else self.job,
            self.damage,
            self.directory_digest,
            self.file_name,
            self.size,
            self.modified_ns,
            self.changed_ns,
            self.directory_id,
            self.digest,
        ]

    def reassign(self, output: str, recording: Recording) -> JournalEntry:
        """Return a copy of this entry for `output` of `recording`, which has identical audio."""
        source = replace(recording, digest=self.digest)
        entry = JournalEntry.from_recording(
            output, self.content_digest, self.job, self.damage, source
        )
        return replace(entry, has_old_path=self.has_old_path)

    @property
    def extension(self) -> str:
        """The extension of the output, including the dot. For tags it is `.tags.EXT`."""
        suffix = Path(self.output).suffix
        has_tags = re.search(r"\.tags\.\w+$", self.output) and ".tags." not in self.file_name
        return f".tags{suffix}" if has_tags else suffix

    @property
    def is_aligned(self) -> bool:
        """Whether `align` wrote the output. `load ... write` also has no job, but has size 0."""
        return bool(self.content_digest and self.size and not self.job)

    def get_recording(self, directory: str) -> Recording:
        """Return the recording of this entry. Its path is empty unless it was in `directory`."""
        is_in_directory = compute_digest(directory) == self.directory_digest
        path = os.path.join(directory, self.file_name) if is_in_directory else ""  # noqa: PTH118
        return Recording(
            Path(path),
            "",
            path,
            size=self.size,
            modified_ns=self.modified_ns,
            changed_ns=self.changed_ns,
            directory_id=self.directory_id,
            digest=self.digest,
        )


class OutputJournal:
    """The journal file at `path`. It implements `FileHistory` for an output directory.

    An entry is written before its file, so after a crash either the old or the new entry matches.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._by_output: dict[str, dict[str, JournalEntry]] = defaultdict(dict)
        self._by_directory: dict[str, dict[str, JournalEntry]] = defaultdict(dict)
        self._digests: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._outputs_by_digest: dict[str, dict[str, None]] = defaultdict(dict)  # ordered sets
        self._sizes: set[int] = set()
        with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
            for line in file:
                with suppress(TypeError, ValueError, RecursionError):  # a line truncated by a crash
                    if len(fields := json.loads(line)) == 1:
                        self._discard_entries(*fields)
                    elif len(fields) == 3:
                        name, digest, command = fields
                        self._digests[name, command].add(digest)
                    else:
                        self._index_entry(JournalEntry.from_list(fields))

    def get_digests(self, name: str, command: str) -> set[str]:
        """Return the digests of the contents that `command` has written to the file `name`."""
        return self._digests[name, command]

    def record_output(self, name: str, digest: str, command: str) -> None:
        """Record that `command` wrote content with `digest` to the file `name`."""
        if digest not in self._digests[name, command]:
            self._append_line([name, digest, command], sync=True)
            self._digests[name, command].add(digest)

    def get_entries(self, output: str) -> dict[str, JournalEntry]:
        """Return the entries of `output` by content digest, oldest first."""
        return self._by_output.get(output, {})

    def get_latest_entry(self, output: str) -> JournalEntry | None:
        """Return the entry that names the recording of `output`, even if the file was edited."""
        return next(reversed(self.get_entries(output).values()), None)

    def list_recognized_digests(self) -> set[str]:
        """Return the content digests of recognizer outputs. Those of `align` have no job."""
        return {
            entry.content_digest
            for entries in self._by_output.values()
            for entry in entries.values()
            if entry.job
        }

    def list_files(self, directory: str) -> list[Recording]:
        entries = self._by_directory.get(compute_digest(directory), {})
        return [entry.get_recording(directory) for entry in entries.values()]

    def get_file(self, real_path: str) -> Recording | None:
        directory, file_name = os.path.split(real_path)
        entry = self._by_directory.get(compute_digest(directory), {}).get(file_name)
        return entry.get_recording(directory) if entry else None

    def has_size(self, size: int) -> bool:
        return size in self._sizes

    def list_records(self, digest: str) -> list[JournalEntry]:
        latest_entries = map(self.get_latest_entry, self._outputs_by_digest.get(digest, ()))
        return [entry for entry in latest_entries if entry and entry.digest == digest]

    def find_similar(self, file: Recording) -> Mapping[JournalEntry, Recording]:
        """Return nothing, because the journal has only digests of directories."""
        return {}

    def get_variant(self, record: JournalEntry) -> str:
        return record.extension

    def add_entry(self, entry: JournalEntry) -> None:
        if self.get_latest_entry(entry.output) != entry:
            self._append_line(
                entry.to_list(), sync=entry.content_digest not in self.get_entries(entry.output)
            )
            self._index_entry(entry)

    def remove_output(self, output: str) -> None:
        """Record that `output` was moved to another name."""
        self._append_line([output], sync=False)
        self._discard_entries(output)

    def _append_line(self, fields: Sequence[object], *, sync: bool) -> None:
        with name_os_errors(self._path), self._path.open("ab") as file:
            file.write(b"\n" + json.dumps(fields).encode())
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def _discard_entries(self, output: str) -> None:
        for entry in self._by_output.pop(output, {}).values():
            if self._by_directory[entry.directory_digest].get(entry.file_name) == entry:
                del self._by_directory[entry.directory_digest][entry.file_name]

    def _index_entry(self, entry: JournalEntry) -> None:
        self._by_output[entry.output].pop(entry.content_digest, None)
        self._by_output[entry.output][entry.content_digest] = entry
        self._by_directory[entry.directory_digest][entry.file_name] = entry
        if entry.digest:
            self._outputs_by_digest[entry.digest][entry.output] = None
            self._sizes.add(entry.size)
