"""The cache of files that are generated once per machine, such as converted networks."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

lazy from platformdirs import user_cache_path

from speechseq.filesystem.paths import is_file, path_exists

SIZES_FILE = "sizes.json"


def get_cache_directory() -> Path:
    """Return `SPEECHSEQ_CACHE`, or else the platform's cache directory for speechseq."""
    return Path(os.environ.get("SPEECHSEQ_CACHE") or user_cache_path("speechseq"))


def ensure_cached(name: str, write_files: Callable[[Path], None]) -> Path:
    """Return the cache's subdirectory `name`, which `write_files` fills on first use.

    The directory is created atomically. It is regenerated if a file is missing or has changed
    size, as after a power failure or a disk cleanup.
    """
    directory = get_cache_directory() / name
    if path_exists(directory) and not _is_intact(directory):
        shutil.rmtree(directory, ignore_errors=True)
    if not path_exists(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            staging_directory = Path(temporary_directory, name)
            staging_directory.mkdir()
            write_files(staging_directory)
            paths = filter(is_file, staging_directory.iterdir())
            sizes = {path.name: path.stat().st_size for path in paths}
            (staging_directory / SIZES_FILE).write_text(json.dumps(sizes))
            try:
                staging_directory.rename(directory)
            except OSError:
                if not path_exists(directory):  # otherwise another process created it first
                    raise
    return directory


def _is_intact(directory: Path) -> bool:
    try:
        sizes = json.loads((directory / SIZES_FILE).read_bytes())
        return all((directory / name).stat().st_size == size for name, size in sizes.items())
    except FileNotFoundError, ValueError:
        return False
