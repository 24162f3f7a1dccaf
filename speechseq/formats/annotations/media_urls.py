"""The links from an ELAN file to its recordings.

ELAN takes a link as a path after `file:`, without percent-decoding. It tries `MEDIA_URL`, then
that URL's file name in the document's directory, then `RELATIVE_MEDIA_URL`.
"""

import getpass
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from speechseq.formats.annotations.xml_text import NON_XML_CHARACTER

# ELAN takes every type but audio/x-wav and audio/* for video, and draws waveforms for the first.
EXTENSIONS_BY_MIME_TYPE = {
    "audio/x-wav": "wav wave bwf",
    "video/mp4": "mp4 m4v",
    "video/mpeg": "mpg mpeg",
    "video/quicktime": "mov qt",
    "video/*": "3g2 3gp asf avi dif divx dv f4v flv gxf m2t m2ts mkv mod mts mxf ogm ogv rm rmvb "
    "tod ts vob webm wmv wtv",
}
HOME_PARENTS = ("home", "Users")


def build_media_attributes(recording: Path, directory: Path | None) -> dict[str, str]:
    """Return the `MEDIA_DESCRIPTOR` attributes for a document that is saved in `directory`.

    A link that would name a user or a home directory is replaced by a shorter one: the relative
    path, or else the file name. If `directory` is None, the file name is the only link.
    """
    recording = recording.absolute().parent.resolve() / recording.name
    relative_url, absolute_url = f"./{recording.name}", None
    if directory is not None:
        directory, user_names = directory.resolve(), _get_user_names()
        private = [path for path in recording.parents if _is_private(path, user_names)]
        if recording.anchor == directory.anchor and all(map(directory.is_relative_to, private)):
            relative = recording.relative_to(directory, walk_up=True).as_posix()
            relative_url = relative if relative.startswith("../") else f"./{relative}"
        if not private and not any(name in str(recording).casefold() for name in user_names):
            absolute = recording.as_posix()
            is_unc = absolute.startswith("//")
            absolute_url = f"file:{absolute}" if is_unc else f"file:///{absolute.lstrip('/')}"
    return {
        "MEDIA_URL": _escape_url(absolute_url or relative_url),
        "MIME_TYPE": _get_mime_type(recording),
        "RELATIVE_MEDIA_URL": _escape_url(relative_url),
    }


def parse_media_url(url: str) -> list[str]:
    """Return the paths that `url` may mean: as ELAN reads it, then percent-decoded."""
    path = url.replace("\\", "/")
    for pattern, replacement in (
        (r"^file:(//localhost(?=/))?", ""),
        (r"^/+(?=[a-z]:|\.\.?/)", ""),  # before a drive letter or a relative path
        (r"^/{3}(?!/)", "/"),
        (r"^/{4,}", "//"),  # two slashes start a network path, //server/share
    ):
        path = re.sub(pattern, replacement, path, flags=re.IGNORECASE)
    return [path, unquote(path, errors="surrogateescape")]


def _get_user_names() -> set[str]:
    with suppress(OSError):  # a container's user may have no name
        return {getpass.getuser().casefold()}
    return set()


def _is_private(directory: Path, user_names: set[str]) -> bool:
    """Whether `directory` is anybody's home, or is named after the user, as in /media/NAME."""
    is_own_home = directory == Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (never raises)
    return bool(directory.name) and (
        is_own_home
        or directory.name.casefold() in user_names
        or (len(directory.parts) == 3 and directory.parent.name in HOME_PARENTS)
    )


def _get_mime_type(recording: Path) -> str:
    extension = recording.suffix.lower().removeprefix(".")
    matches = (name for name, text in EXTENSIONS_BY_MIME_TYPE.items() if extension in text.split())
    return next(matches, "audio/*")


def _escape_url(url: str) -> str:
    """Percent-encode only what XML cannot hold, so that `parse_media_url` still finds the file."""
    return NON_XML_CHARACTER.sub(lambda match: quote(os.fsencode(match[0])), url)
