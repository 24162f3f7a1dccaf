"""The `Sink` protocol of the `write` stage, and the sink for transcripts on standard output."""

import sys
from collections.abc import Collection, Sequence
from typing import Any, Protocol

from speechseq.core.recording import Recording
from speechseq.core.transcript import Transcript
from speechseq.errors import STANDARD_OUTPUT, OptionError, name_os_errors
from speechseq.formats.transcript.writers import FORMATS, render_transcript
from speechseq.options import DEFAULT_SUBTITLE_OPTIONS, SubtitleOptions
from speechseq.progress import escape_unprintable


def parse_format_names(value: str, allowed: Collection[str]) -> list[str]:
    """Return the distinct names in the comma-separated `value`, all of which must be `allowed`."""
    names = list(dict.fromkeys(value.lower().replace(",", " ").split()))
    if not names or not set(names) <= set(allowed):
        raise OptionError(f"invalid --format {value!r}; choose from {', '.join(allowed)}")
    return names


class Sink(Protocol):
    """A destination for results: an output directory or standard output."""

    def write_result(
        self, recording: Recording, content: Any, /, job: str, damage: str | None
    ) -> bool:
        """Write `content`. Return whether it replaced outputs of different audio of that name.

        `job` is the fingerprint of the processing and `damage` the decode error, if any. A later
        run needs both to skip the recording.
        """


class TranscriptStdoutSink:
    """Prints transcripts. A table header is printed only for the first recording."""

    def __init__(
        self,
        formats: Sequence[str],
        *,
        has_headings: bool,
        subtitles: SubtitleOptions = DEFAULT_SUBTITLE_OPTIONS,
    ) -> None:
        self.formats = formats
        self.has_headings = has_headings
        self.subtitles = subtitles
        self._is_first = True

    @name_os_errors(STANDARD_OUTPUT)
    def write_result(
        self, recording: Recording, transcript: Transcript, job: str, damage: str | None
    ) -> bool:
        for format_name in self.formats:
            if self.has_headings and format_name == "txt":
                sys.stdout.write(f"==> {escape_unprintable(recording.path)} <==\n")
            skipped_line_count = 0 if self._is_first else FORMATS[format_name].header_lines
            if skipped_line_count is None:
                raise OptionError(
                    f"--format {format_name} holds only one recording; for several, add -o DIR"
                )
            text = render_transcript(
                transcript, format_name, recording_name=recording.name, subtitles=self.subtitles
            ).decode()
            sys.stdout.write(text.split("\n", skipped_line_count)[-1])
        self._is_first = False
        sys.stdout.flush()
        return False
