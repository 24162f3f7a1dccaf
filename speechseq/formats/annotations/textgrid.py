"""Read Praat TextGrids, and append tiers in the file's own text format and encoding."""

import glob
import re
from itertools import islice
from pathlib import Path

from speechseq.errors import InputError
from speechseq.filesystem.scanning import is_media_filename
from speechseq.filesystem.text_files import decode_text
from speechseq.formats.annotations.document import Annotation, MediaLink
from speechseq.formats.annotations.praat_trigraphs import decode_trigraphs
from speechseq.formats.annotations.writers import build_textgrid

TIER_COUNT_PATTERN = re.compile(r"(<exists>\s*(size\s*=\s*)?)(\d+)")
# Praat reads only strings and free-standing numbers, so one pattern covers both text formats.
TOKEN_PATTERN = re.compile(r'"((?:[^"]|"")*)"|!.*|(?<![^\s=])([-+]?\.?\d[\d.eE+-]*)(?!\S)')


class PraatFile:
    """An `AnnotationDocument` in TextGrid format. Its recording is a sibling of the same stem."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        try:
            self._text, self._encoding, self._bom = decode_text(path, content)
            if not TIER_COUNT_PATTERN.search(self._text):
                raise ValueError("it has no list of tiers")
            self._bounds_s, self.tiers = _parse_textgrid(self._text)
        except (InputError, StopIteration, ValueError, OverflowError) as error:
            cause = "is not a valid TextGrid in text format; in Praat, save it as a text file"
            raise InputError(path, cause) from error
        self.bounds_ms = self._bounds_s[0] * 1000, self._bounds_s[1] * 1000
        recordings = [
            sibling
            for sibling in sorted(path.parent.glob(f"{glob.escape(path.stem)}*"))
            if is_media_filename(sibling.name) and path.stem in (sibling.stem, sibling.name)
        ]
        recordings.sort(key=lambda recording: recording.suffix.lower() != ".wav")
        self.media = [MediaLink([*recordings, path.with_suffix("")], 0)]

    def with_tiers(self, tiers: dict[str, list[Annotation]]) -> bytes:
        header = TIER_COUNT_PATTERN.search(self._text)
        assert header
        tier_count, long_format = int(header[3]), bool(header[2])
        latin1, appended = self._encoding == "cp1252", ""
        for tier_number, (name, tier) in enumerate(tiers.items(), tier_count + 1):
            grid = build_textgrid(
                {name: tier}, *self._bounds_s, long_format=long_format, latin1=latin1
            )
            if long_format:
                appended += f"    item [{tier_number}]:" + grid.split("item [1]:", 1)[1]
            else:
                appended += grid[grid.index('"IntervalTier"') :]
        newline = "\r\n" if "\r\n" in self._text else "\n"
        text = TIER_COUNT_PATTERN.sub(rf"\g<1>{tier_count + len(tiers)}", self._text, 1)
        if not text.endswith("\n"):
            text += newline
        text += appended.replace("\n", newline)
        try:
            return self._bom + text.encode(self._encoding)
        except UnicodeEncodeError:  # a character has neither a Windows-1252 code nor a trigraph
            return text.encode("utf-16")  # as Praat does in that case


def _decode_string(token: str) -> str:
    return decode_trigraphs(token.replace('""', '"'))


def _parse_textgrid(text: str) -> tuple[tuple[float, float], dict[str, list[Annotation]]]:
    """Return the time range in seconds, and the intervals by tier name. Points are skipped.

    praatio's reader drops the sign of a time, and fails on labels that resemble its keys.
    """
    tokens = (match[match.lastindex] for match in TOKEN_PATTERN.finditer(text) if match.lastindex)
    _, _, start, end, tier_count = islice(tokens, 5)
    tiers: dict[str, list[Annotation]] = {}
    for _ in range(int(tier_count)):
        tier_class, name, _, _, entry_count = islice(tokens, 5)
        tier = tiers.setdefault(_decode_string(name), [])
        for _ in range(int(entry_count)):
            *times, label = [next(tokens) for _ in range(3 if tier_class == "IntervalTier" else 2)]
            if len(times) == 2:
                start_ms, end_ms = (round(float(time) * 1000) for time in times)
                tier.append(Annotation(start_ms, end_ms, _decode_string(label)))
    return (float(start), float(end)), tiers
