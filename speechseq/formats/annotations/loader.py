"""Open an ELAN or Praat file."""

from pathlib import Path

from speechseq.errors import InputError
from speechseq.formats.annotations.document import AnnotationDocument
lazy from speechseq.formats.annotations.elan import ElanFile
lazy from speechseq.formats.annotations.textgrid import PraatFile


def open_document(path: Path, content: bytes | None = None) -> AnnotationDocument:
    """Parse `content`, or else the file, as ELAN if `path` ends in `.eaf` and else as Praat."""
    try:
        content = content or path.read_bytes()
    except OSError as error:
        raise InputError.from_os_error(path, error) from error
    return (ElanFile if path.suffix.lower() == ".eaf" else PraatFile)(path, content)
