"""Matching of transcript files to recordings by name, and detection of their origin."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from speechseq.core.recording import Recording
from speechseq.filesystem.paths import is_directory
from speechseq.filesystem.scanning import is_media_filename
from speechseq.hashing import compute_file_digest
from speechseq.pipeline.output.journal import JOURNAL_NAME, OutputJournal
from speechseq.pipeline.transcript_import.timestamps import TRANSCRIPT_EXTENSIONS

# The naming convention of media players: film.en.srt, film.pt-BR.vtt, film.eng.forced.srt
LANGUAGE_PATTERN = r"[a-z]{2}|ara|chi|deu|dut|eng|fra|fre|ger|ita|jpn|kor|nld|pol|por|rus|spa|zho"
SUBTITLE_NAME_PATTERN = re.compile(
    rf"(.+?)\.({LANGUAGE_PATTERN})([-_]\w+)?(\.(cc|sdh|forced))?\.(srt|vtt)", re.I
)


class TranscriptDirectory:
    """A directory tree of transcript files. Listings are cached, so create one for each run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._get_listing = cache(_group_transcripts)
        self._get_recording_stems = cache(_list_recording_stems)
        self._get_journal = cache(lambda directory: OutputJournal(directory / JOURNAL_NAME))
        self._get_recognized_digests = cache(
            lambda directory: self._get_journal(directory).list_recognized_digests()
        )

    def list_transcripts(self, recording: Recording) -> list[Path]:
        """Return the transcript files of `recording`.

        `a.en.srt` does not match `a.wav` if `a.en.wav` exists.
        """
        base_path = self.path / recording.name
        names, recording_stems = (
            {base_path.name, recording.path.name},
            self._get_recording_stems(recording.path.parent),
        )
        candidates = {path for name in names for path in self._get_listing(base_path.parent)[name]}
        return sorted(
            path for path in candidates if path.stem in names or path.stem not in recording_stems
        )

    def list_ambiguous(self, recording: Recording) -> list[Path]:
        """Return the files that match several recordings, as `a.srt` does `a.wav` and `a.mp3`."""
        base_path = self.path / recording.name
        is_shared = base_path.name == recording.path.name and is_media_filename(base_path.name)
        return self._get_listing(base_path.parent)[base_path.stem] if is_shared else []

    def is_unedited_output(self, path: Path) -> bool:
        """Return whether `transcribe -o` wrote the content of `path`, under any name."""
        content_digest = compute_file_digest(path)
        return any(
            content_digest in self._get_recognized_digests(directory)
            for directory in path.absolute().parents
        )

    def originated_as_output(self, path: Path) -> bool:
        """Return whether a journal lists `path` as an output, even if it was edited since."""
        absolute_path = path.absolute()
        entries_by_journal = (
            self._get_journal(parent).get_entries(absolute_path.relative_to(parent).as_posix())
            for parent in absolute_path.parents
        )
        return any(content_digest for entries in entries_by_journal for content_digest in entries)


def _group_transcripts(directory: Path) -> dict[str, list[Path]]:
    """Group the transcript files by stem, both with and without a language suffix."""
    paths_by_stem = defaultdict(list)
    for path in sorted(directory.iterdir() if is_directory(directory) else []):
        if path.suffix.lower() in TRANSCRIPT_EXTENSIONS:
            paths_by_stem[path.stem].append(path)
        match = SUBTITLE_NAME_PATTERN.fullmatch(path.name)
        if match and not is_media_filename(path.stem):
            paths_by_stem[match[1]].append(path)
    return paths_by_stem


def _list_recording_stems(directory: Path) -> set[str]:
    return {path.stem for path in directory.iterdir() if is_media_filename(path.name)}
