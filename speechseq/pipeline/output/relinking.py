"""Updates an output's reference to its recording, after either of them has moved."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from speechseq.core.recording import Recording
from speechseq.filesystem.paths import is_missing
from speechseq.formats.annotations.media_urls import build_media_attributes, parse_media_url
from speechseq.formats.transcript.tables import format_ctm_name

RELINKED_SUFFIXES = (".eaf", ".ctm")
MEDIA_DESCRIPTOR = re.compile(rb"""<MEDIA_DESCRIPTOR\s(?:"[^"]*"|'[^']*'|[^>"'])*/>""")
type Attributes = dict[str, str]


def relink_output(path: Path, content: bytes, recording: Recording, *, is_edited: bool) -> bytes:
    """Return `content`, read from the output `path`, with a valid reference to `recording`.

    If `is_edited`, only a broken ELAN link is replaced, because the user may have set a valid one.
    """
    if path.suffix == ".ctm":
        name = format_ctm_name(recording.name).encode(errors="backslashreplace")
        return content if is_edited else re.sub(rb"(?m)^\S+", lambda _: name, content)
    is_only_link = len(MEDIA_DESCRIPTOR.findall(content)) == 1

    def update_attributes(attributes: Attributes) -> Attributes:
        linked_paths = [path.parent / link for link in _list_links(attributes)]
        is_match = is_only_link or any(link.name == recording.path.name for link in linked_paths)
        if is_edited and not (is_match and all(map(is_missing, linked_paths))):
            return attributes
        return attributes | build_media_attributes(recording.path, path.parent)

    return _replace_descriptors(content, update_attributes)


def link_by_file_name(content: bytes) -> bytes:
    """Remove the directories from the links of an ELAN file whose destination is unknown."""
    return _replace_descriptors(
        content, lambda attributes: build_media_attributes(Path(_list_links(attributes)[0]), None)
    )


def _list_links(attributes: Attributes) -> list[str]:
    urls = (attributes.get(name) for name in ("RELATIVE_MEDIA_URL", "MEDIA_URL"))
    return [parse_media_url(url)[0] for url in urls if url]


def _replace_descriptors(content: bytes, update: Callable[[Attributes], Attributes]) -> bytes:
    def replace_descriptor(match: re.Match[bytes]) -> bytes:
        try:
            old_attributes = ElementTree.fromstring(match[0]).attrib
        except ElementTree.ParseError:  # malformed after a manual edit; keep it
            return match[0]
        new_attributes = update(old_attributes)
        element = ElementTree.Element("MEDIA_DESCRIPTOR", new_attributes)
        return match[0] if new_attributes == old_attributes else ElementTree.tostring(element)

    return MEDIA_DESCRIPTOR.sub(replace_descriptor, content)
