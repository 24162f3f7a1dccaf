"""Output of tagging results, to standard output or to an output directory."""

import sys
from collections.abc import Sequence
from pathlib import Path

from speechseq.core.recording import Recording
from speechseq.errors import STANDARD_OUTPUT, name_os_errors
from speechseq.tagging.formats.writers import render_header, render_result
from speechseq.tagging.results import TaggedDocument

type TagResult = tuple[TaggedDocument, Sequence[str]]  # with the names of all the model's slots


class TagStdoutSink:
    """Prints tagging results, preceded by a header whenever the columns change."""

    def __init__(self, format_name: str) -> None:
        self._format_name, self._header = format_name, b""

    @name_os_errors(STANDARD_OUTPUT)
    def write_result(
        self, recording: Recording, result: TagResult, job: str, damage: str | None
    ) -> bool:
        tagged, slot_names = result
        if (header := render_header(self._format_name, slot_names)) != self._header:
            sys.stdout.buffer.write(header)
            self._header = header
        sys.stdout.buffer.write(render_result(tagged, self._format_name, slot_names))
        sys.stdout.buffer.flush()
        return False


class TagSerializer:
    """Names its files like `call.tags.csv`, distinct from the transcript `call.csv`."""

    def get_extension(self, format_name: str) -> str:
        return f"tags.{format_name}"

    def describe_options(self, format_name: str) -> str:
        return ""

    def serialize_result(
        self, result: TagResult, format_name: str, directory: Path, recording_name: str
    ) -> bytes:
        tagged, slot_names = result
        return render_header(format_name, slot_names) + render_result(
            tagged, format_name, slot_names
        )
