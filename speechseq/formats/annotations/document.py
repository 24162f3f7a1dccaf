"""The common interface of ELAN and Praat files: reading tiers, and adding new ones."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple, Protocol

from speechseq.errors import InputError

HITS_TIER = "hits on channel"
EXTENSIONS = {".eaf": "eaf", ".textgrid": "textgrid"}


class Annotation(NamedTuple):
    """A labeled interval. Times are milliseconds on the document's timeline."""

    start: int
    end: int
    text: str


class MediaLink(NamedTuple):
    """A document's reference to a recording."""

    candidate_paths: list[Path]  # the most likely first
    origin_ms: int  # the recording's time at the document's time 0


class AnnotationDocument(Protocol):
    """A parsed ELAN or Praat file."""

    path: Path
    tiers: dict[str, list[Annotation]]
    media: list[MediaLink]
    bounds_ms: tuple[float, float]

    def with_tiers(self, tiers: dict[str, list[Annotation]]) -> bytes:
        """Return the file's content with `tiers` inserted and the rest preserved."""


def get_nonempty_tiers(document: AnnotationDocument) -> dict[str, list[Annotation]]:
    """Return the annotations that have text, with whitespace collapsed, by tier name."""
    return {
        name: annotations
        for name, tier in document.tiers.items()
        if (
            annotations := [
                a._replace(text=" ".join(a.text.split())) for a in tier if a.text.strip()
            ]
        )
    }


def select_tier(document: AnnotationDocument, name: str | None) -> list[Annotation]:
    """Return the nonempty annotations of the tier `name`, ignoring case if that is unambiguous.

    `name` may be None if only one tier has text, not counting tiers of exported hits.
    """
    tiers = get_nonempty_tiers(document)
    if name is None:
        candidates = [tier_name for tier_name in tiers if not tier_name.startswith(HITS_TIER)]
    elif name in tiers:
        return tiers[name]
    else:
        folded_name = name.strip().casefold()
        candidates = [tier_name for tier_name in tiers if tier_name.casefold() == folded_name]
    if len(candidates) == 1:
        return tiers[candidates[0]]
    cause = "name a tier with --tier" if name is None else f"has no text on a tier {name!r}"
    tier_names = ", ".join(map(repr, tiers)) or "none"
    raise InputError(document.path, f"{cause}; tiers with timed text: {tier_names}")


def build_new_tiers(
    document: AnnotationDocument, name: str, annotations: Sequence[Annotation]
) -> dict[str, list[Annotation]]:
    """Distribute `annotations` over new tiers, so that none overlap within a tier.

    The tiers get the unused names among `NAME`, `NAME 2`, and so on. Annotations that `document`
    already has on such a tier are omitted.
    """
    existing = (tier for key, tier in document.tiers.items() if f"{key} ".startswith(f"{name} "))
    new_tiers: list[list[Annotation]] = []
    for annotation in sorted(set(annotations).difference(*existing)):
        tier = next((tier for tier in new_tiers if tier[-1].end <= annotation.start), None)
        if tier is None:
            new_tiers.append(tier := [])
        tier.append(annotation)
    numbered_names = (f"{name} {number}".removesuffix(" 1") for number in count(1))
    unused_names = (key for key in numbered_names if key not in document.tiers)
    return {next(unused_names): tier for tier in new_tiers}
