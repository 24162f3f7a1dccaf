"""Glob patterns for paths, in the syntax of `--exclude` and `--in`."""

import os
import re
import unicodedata
from collections.abc import Iterable

WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def compile_path_patterns(
    patterns: Iterable[str], *, match_descendants: bool = False
) -> re.Pattern[str]:
    """Return a regex whose `search` finds absolute paths that end with one of `patterns`.

    With `match_descendants`, it also finds the paths under those. Case is ignored. Brackets are
    literal characters, because they are common in the names of recordings.
    """
    alternatives = []
    # macOS may store a name in decomposed form (NFD), while users type the composed form.
    for pattern in {unicodedata.normalize(form, p) for p in patterns for form in ("NFC", "NFD")}:
        normalized = os.path.normpath(pattern.strip().replace("\\", "/")).replace(os.sep, "/")
        parts = re.split(r"(\*\*/|\*\*|\*|\?)", normalized.removesuffix("/**").lstrip("/"))
        alternatives.append("".join(WILDCARDS.get(part, re.escape(part)) for part in parts))
    suffix = r"(?:/|\Z)" if match_descendants else r"\Z"
    regex = f"(?:^|/)(?:{'|'.join(alternatives)}){suffix}" if alternatives else "(?!)"
    return re.compile(regex.replace("/", re.escape(os.sep)), re.IGNORECASE | re.DOTALL)
