"""Find and read the text files and transcripts to tag."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from speechseq.core.timing import parse_time
from speechseq.core.transcript import Segment, Transcript
from speechseq.errors import InputError
from speechseq.filesystem.paths import is_confirmed, is_directory, is_file
from speechseq.filesystem.patterns import compile_path_patterns
from speechseq.filesystem.scanning import is_media_filename
from speechseq.filesystem.text_files import is_binary_file, read_lines
from speechseq.formats.transcript.readers import (
    UNSUPPORTED_SUFFIXES,
    parse_source,
    read_cues,
    read_transcripts,
    split_channel_label,
    validate_transcript,
)
from speechseq.tagging.examples import normalize_name
from speechseq.tagging.formats.tables import TextRow, find_header, read_rows
from speechseq.tagging.formats.writers import is_tagger_output
from speechseq.tagging.turns import Document
lazy from speechseq.tagging.formats.conll import read_conll

# In order of preference among files with the same stem: the most informative first.
TEXT_SUFFIXES = (".json", ".jsonl", ".srt", ".vtt", ".csv", ".tsv", ".conll", ".txt")
TIMED_COLUMNS = {"path", "start", "end", "speaker"}  # as `transcribe` writes them


def find_text_files(path: Path, exclude: Sequence[str] = ()) -> list[Path]:
    """Return the text files at `path`, or none if it is a recording or a directory with any."""
    if not is_confirmed(is_directory, path):
        is_text = path.suffix.lower() in TEXT_SUFFIXES or not (
            is_media_filename(path.name) or _is_binary(path)
        )
        return [path] if is_text else []
    unreadable: list[Path] = []  # directories; each is returned, and fails when it is read
    walk = path.walk(on_error=lambda error: unreadable.append(Path(error.filename)))
    files = [directory / name for directory, _, names in walk for name in names]
    exclude_pattern = compile_path_patterns(exclude)
    files = [
        file
        for file in files + unreadable
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
        if not exclude_pattern.search(str(file.absolute()))
    ]
    if any(is_media_filename(file.name) for file in files):
        return []
    text_files = [file for file in files if file.suffix.lower() in TEXT_SUFFIXES]
    text_files = [
        file for file in text_files if not (file.stem.endswith(".tags") or is_tagger_output(file))
    ]
    text_files.sort(key=lambda file: -TEXT_SUFFIXES.index(file.suffix.lower()))
    preferred = {file.with_suffix(""): file for file in text_files}.values()
    return sorted({*preferred, *set(unreadable).intersection(files)})


def _is_binary(path: Path) -> bool:
    """Check the content, because a recording may have any extension or none."""
    # The reader reports a file that cannot be read.
    return is_confirmed(is_file, path) and is_confirmed(is_binary_file, path)


def read_documents(path: Path) -> Iterator[Document]:
    """Yield a document per recording, row, sentence or line, depending on the file extension."""
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl"):
        yield from map(Document.from_transcript, read_transcripts(path))
    elif suffix in (".srt", ".vtt"):
        yield Document.from_transcript(Transcript(path, 0, list(read_cues(path))))
    elif suffix == ".conll":
        for sentence in read_conll(path, list(read_lines(path))):
            yield Document.from_text(path, sentence.line, " ".join(sentence.words))
    elif suffix in (".csv", ".tsv"):
        if not (header := find_header(lines := list(read_lines(path)))):
            raise InputError(path, "needs a header with the column 'text'")
        rows = read_rows(path, lines, header)
        # The CSV of `tag` has these columns too, but its times are empty for plain text.
        if TIMED_COLUMNS.issubset(header.names) and "key_terms" not in header.names:
            yield from map(Document.from_transcript, _parse_transcript_table(path, rows))
        else:
            yield from (Document.from_text(path, row.line, row.text) for row in rows)
    elif suffix in UNSUPPORTED_SUFFIXES:
        raise InputError(path, "save the transcript as json, srt, vtt or plain text")
    else:
        yield from _read_plain_text(path)


def _read_plain_text(path: Path) -> Iterator[Document]:
    for line_number, line in enumerate(read_lines(path), 1):
        channel, text = split_channel_label(line)
        if text:
            yield Document.from_text(path, line_number, text, channel)


def _parse_transcript_table(path: Path, rows: Iterable[TextRow]) -> Iterator[Transcript]:
    """Yield a transcript for each recording. A speaker keeps the first spelling of the name."""
    segments_by_path: dict[str, list[Segment]] = {}
    spellings: dict[str, str] = {}
    for line, text, _, cells in rows:
        try:
            start, end = (parse_time(cells[name]) for name in ("start", "end"))
        except ValueError as error:
            raise InputError(path, f"line {line}: {error}") from error
        channel, speaker = parse_source(_unescape_formula(cells["speaker"]))
        speaker = speaker and spellings.setdefault(normalize_name(speaker), speaker)
        text = _unescape_formula(text)
        segment = Segment(start, end, channel or 0, "", text, [], speaker=speaker)
        segments_by_path.setdefault(cells["path"], []).append(segment)
    for name, segments in segments_by_path.items():
        yield validate_transcript(path, Transcript(Path(name or path), 0, segments))


def _unescape_formula(cell: str) -> str:
    return re.sub(r"^'(?=[-=+@])", "", cell)
