"""Saving one transcript under the output policy, for `Transcript.save`."""

from pathlib import Path

from speechseq.core.transcript import Transcript
from speechseq.errors import InputError
from speechseq.formats.transcript.writers import FORMATS, render_transcript
from speechseq.options import SubtitleOptions
from speechseq.pipeline.output.policy import OVERWRITE_POLICY


def save_transcript(transcript: Transcript, path: Path, subtitles: SubtitleOptions) -> None:
    """Write the format that the extension of `path` names. Refuse recordings and index files."""
    format_name = path.suffix.removeprefix(".").lower()
    if format_name not in FORMATS:
        raise InputError(
            path, f"the extension must be one of {', '.join(FORMATS)}, got {path.suffix!r}"
        )
    with OVERWRITE_POLICY.open_output(path) as file:
        file.write(render_transcript(transcript, format_name, path.parent, subtitles=subtitles))
