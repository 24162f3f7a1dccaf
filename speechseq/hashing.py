"""Content digests: the first 128 bits of a SHA-256, in hexadecimal."""

import hashlib
import os
from pathlib import Path

HEX_DIGITS = 32


def compute_digest(content: bytes | str) -> str:
    return hashlib.sha256(os.fsencode(content)).hexdigest()[:HEX_DIGITS]


def compute_file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HEX_DIGITS]
