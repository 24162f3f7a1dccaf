"""Assignment of transcripts to files with identical content.

A transcript's key starts with the digest of that content. An imported transcript also has an owner:
the file that it was imported for. A file that owns none uses that of its most similar copy.
"""

from collections.abc import Mapping, Sequence
from itertools import product, takewhile
from pathlib import PurePath
from typing import NamedTuple

KEY_SEPARATOR = "/"


class Owner(NamedTuple):
    """The file that a transcript was imported for."""

    real_path: str
    modified_ns: int


def get_digest(key: str) -> str:
    """Return the content digest in a transcript key."""
    return key.partition(KEY_SEPARATOR)[0]


def match_owners(files: Sequence[Owner], owners: Mapping[str, Owner | None]) -> dict[str, Owner]:
    """Map each owned key to its file among `files`, which all have one digest.

    The transcript of a path that is not in `files` was moved: it goes to the most similar file that
    owns no transcript. It is left out if there is none.
    """
    free_files = {file.real_path: file for file in files}
    matches, orphans = {}, {}
    for key, owner in owners.items():
        if owner and owner.real_path in free_files:
            matches[key] = free_files.pop(owner.real_path)
        elif owner:
            orphans[key] = owner
    pairs = product(orphans, free_files.values())
    for key, file in sorted(pairs, key=lambda p: _compute_distance(p[1], orphans[p[0]])):
        if key not in matches and file.real_path in free_files:
            matches[key] = free_files.pop(file.real_path)
    return matches


def assign_keys(files: Sequence[Owner], owners: Mapping[str, Owner | None]) -> dict[str, str]:
    """Map the path of each of `files` to its transcript's key. Empty if `owners` is empty."""
    keys = {file.real_path: key for key, file in match_owners(files, owners).items()}
    for file in files:
        if owners and file.real_path not in keys:
            distances = {key: _compute_distance(file, owner) for key, owner in owners.items()}
            keys[file.real_path] = min(distances, key=distances.__getitem__)
    return keys


def _compute_distance(file: Owner, owner: Owner | None) -> tuple[int, ...]:
    """Return a sort key. A rename keeps the mtime, and a move keeps the end of the path."""
    if not owner:
        return ()
    path, owner_path = PurePath(file.real_path), PurePath(owner.real_path)
    return (
        file.modified_ns != owner.modified_ns,
        -_count_common_prefix(path.parts[::-1], owner_path.parts[::-1]),
        -_count_common_prefix(path.name, owner_path.name),
    )


def _count_common_prefix(left: Sequence[str], right: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, left, right, strict=False)))
