"""Recursive scanning of input paths for recordings, and the naming of their outputs."""

# os.path does not resolve links, and is several times faster than pathlib.
# ruff: noqa: PTH100, PTH118, PTH120, PTH206, PTH208
import errno
import os
import re
import stat
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from speechseq.core.recording import Recording, get_directory_id, resolve_links
from speechseq.errors import InputError, collect_errors
from speechseq.filesystem.paths import is_confirmed, is_file, path_exists, stat_or_none
from speechseq.filesystem.patterns import compile_path_patterns

# The filter for files in directories. A file that is named explicitly may have any extension.
MEDIA_EXTENSIONS = frozenset(
    """
    3g2 3ga 3gp aa3 aac ac3 adts aif aifc aiff al alaw amr ape asf au avi awb bwf caf dff dif divx
    ds2 dsf dss dts dv dvf eac3 f4a f4v flac flv gsm gxf m2a m2t m2ts m4a m4b m4r m4v mka mkv mod
    mov mp1 mp2 mp3 mp4 mpa mpc mpeg mpg mpga msv mts mxf nist oga ogg ogm ogv oma opus qcp qt ra
    rf64 rm rmvb sd2 shn snd sph spx tod ts tta ul ulaw vob voc w64 wav wave weba webm wma wmv wtv
    wv
    """.split()
)
SYSTEM_DIRECTORIES = frozenset(
    ["$recycle.bin", "#recycle", "@eadir", "__macosx", "lost+found", "system volume information"]
)
type ErrorHandler = Callable[[InputError], None]


def find_recordings(
    paths: Sequence[Path],
    on_error: ErrorHandler,
    exclude: Sequence[str] = (),
    *,
    allow_empty: bool = False,
) -> list[Recording]:
    """Return each recording at or under `paths` once, in order, except matches of `exclude`.

    Output names mirror the tree under the common directory of `paths`. `on_error` receives each
    unreadable path and, unless `allow_empty` is set, each directory without recordings.
    """
    exclude_regex = compile_path_patterns(
        os.path.abspath(pattern) if pattern.startswith("..") else pattern for pattern in exclude
    )
    statuses = {path: _stat_or_error(path) for path in paths}
    root = _find_root(statuses)
    get_output_name = create_output_namer()
    recordings_by_path: dict[str, Recording] = {}
    for path, status in statuses.items():
        if exclude_regex.search(os.path.abspath(path)):
            continue
        with collect_errors(path, on_error):
            if isinstance(status, OSError):
                raise status
            if stat.S_ISDIR(status.st_mode):
                walker = DirectoryWalker(root, exclude_regex, on_error)
                recordings = list(walker.walk_directory(path))
                if not (recordings or allow_empty or walker.has_excluded or walker.has_failed):
                    raise InputError(path, "there are no recordings in this directory")
            else:
                recordings = [Recording.from_path(path, get_output_name(path, root))]
            for recording in recordings:
                recordings_by_path.setdefault(recording.real_path, recording)
    return list(recordings_by_path.values())


def _stat_or_error(path: Path) -> os.stat_result | OSError:
    try:
        return path.stat()
    except OSError as error:
        return error
    except ValueError as error:  # a NUL in the name
        return FileNotFoundError(errno.ENOENT, str(error))


def _find_root(statuses: Mapping[Path, os.stat_result | OSError]) -> Path | None:
    """Return the deepest directory that holds every path, except those that are not found.

    A path whose `stat` failed counts as a directory. If it is a file, no other path is under it,
    so the root, and with it every other output name, is the same as without the error.
    """
    directories = []
    for path, status in statuses.items():
        if isinstance(status, FileNotFoundError | NotADirectoryError):
            continue
        absolute_path = os.path.abspath(path)
        is_leaf = not isinstance(status, OSError) and not stat.S_ISDIR(status.st_mode)
        directories.append(os.path.dirname(absolute_path) if is_leaf else absolute_path)
    return find_common_directory(directories or [os.curdir])


@dataclass
class DirectoryWalker:
    """A depth-first traversal that follows symbolic links and visits each directory once."""

    root: Path | None  # output names are relative to it
    exclude_regex: re.Pattern[str]
    on_error: ErrorHandler
    visited: set[str] = field(default_factory=set)
    has_excluded: bool = False
    has_failed: bool = False

    def walk_directory(self, directory: Path) -> Iterator[Recording]:
        """Yield the recordings under `directory`, and report each entry's error to `on_error`.

        Raises `OSError` if `directory` itself cannot be listed.
        """
        real_directory, absolute_directory = resolve_links(directory), os.path.abspath(directory)
        if real_directory in self.visited:
            return
        self.visited.add(real_directory)
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        directory_id = get_directory_id(real_directory)
        ambiguous_stems = _find_ambiguous_stems([entry.name for entry in entries])
        prefix = "".join(f"{part}/" for part in get_relative_parts(self.root, directory))
        for entry in entries:
            if _is_hidden_or_system(entry.name):
                continue
            if self.exclude_regex.search(os.path.join(absolute_directory, entry.name)):
                if is_media_filename(entry.name) or not is_confirmed(is_file, entry):
                    self.has_excluded = True
                continue
            path = directory / entry.name
            output_name = prefix + _get_output_stem(entry.name, ambiguous_stems)
            with collect_errors(path, self._report_error):
                is_link = entry.is_symlink()
                is_subdirectory = _is_directory_link(entry) if is_link else entry.is_dir()
                if not (is_subdirectory or is_media_filename(entry.name)):
                    continue
                if is_link and Path(real_directory).is_relative_to(os.path.realpath(entry)):
                    continue  # a link to an ancestor would add everything under that ancestor
                if is_subdirectory:
                    yield from self.walk_directory(path)
                elif is_link:
                    yield Recording.from_path(path, output_name)
                else:
                    real_path = os.path.join(real_directory, entry.name)
                    yield Recording.from_resolved_path(path, output_name, real_path, directory_id)

    def _report_error(self, error: InputError) -> None:
        self.has_failed = True
        self.on_error(error)


def create_output_namer() -> Callable[[Path, Path | None], str]:
    """Return a function from (path, root) to an output name. It lists each directory only once.

    It raises `InputError` if the file's siblings, on which the name depends, cannot be determined.
    """
    list_stems = cache(lambda directory: _find_ambiguous_stems(os.listdir(directory)))

    def get_output_name(path: Path, root: Path | None) -> str:
        try:
            try:
                ambiguous_stems = list_stems(path.parent)
            except FileNotFoundError, NotADirectoryError:  # a manifest may name deleted audio
                ambiguous_stems = set()
            except PermissionError:  # a directory may allow access by name only
                ambiguous_stems = _find_ambiguous_stems(_probe_siblings(path))
        except OSError as error:
            cause = InputError.from_os_error(path, error).cause
            raise InputError(path, f"its directory cannot be listed: {cause}") from error
        stem = _get_output_stem(path.name, ambiguous_stems)
        return "/".join([*get_relative_parts(root, path.parent), stem])

    return get_output_name


def _probe_siblings(path: Path) -> list[str]:
    """Return the names of the recordings with the stem of `path`, without listing its directory."""
    extensions = MEDIA_EXTENSIONS | {extension.upper() for extension in MEDIA_EXTENSIONS}
    names = [path.name, *(f"{path.stem}.{extension}" for extension in extensions)]
    existing = (name for name in names if path_exists(path.parent / name, follow_symlinks=False))
    return list({_normalize_name(name) for name in existing})


def find_common_directory(directories: Iterable[str | Path]) -> Path | None:
    """Return the deepest common ancestor, or None for directories on several Windows drives."""
    try:
        return Path(os.path.commonpath(list(directories)))
    except ValueError:
        return None


def get_relative_parts(root: Path | None, directory: Path) -> list[str]:
    """Return the components of `directory` relative to `root`.

    Without a usable root, return all components, beginning with the drive letter if there is one.
    """
    with suppress(ValueError):  # `directory` is on another drive
        if root:
            relative_path = os.path.relpath(directory, root)
            return [] if relative_path == os.curdir else relative_path.split(os.sep)
    return [name.rstrip(":") for name in os.path.abspath(directory).split(os.sep) if name]


def is_media_filename(name: str) -> bool:
    """Return whether `name` is not hidden and has one of MEDIA_EXTENSIONS."""
    _, dot, extension = name.rpartition(".")
    return bool(dot) and not name.startswith(".") and extension.lower() in MEDIA_EXTENSIONS


def _is_directory_link(link: os.DirEntry[str]) -> bool:
    """Raise `OSError` if the target is unreadable: it may be a directory of recordings."""
    try:
        status = stat_or_none(link)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return False
        raise
    # A dangling link without an extension probably points to an unmounted disk.
    return stat.S_ISDIR(status.st_mode) if status else "." not in link.name


def _is_hidden_or_system(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_DIRECTORIES


def _get_output_stem(name: str, ambiguous_stems: set[str]) -> str:
    """Return `name` without its extension, unless that would collide with a sibling's output."""
    stem = name.rpartition(".")[0]
    is_unique = is_media_filename(name) and _normalize_name(stem) not in ambiguous_stems
    return stem if is_unique else name


def _find_ambiguous_stems(filenames: Sequence[str]) -> set[str]:
    """Return the normalized stems that two or more recordings among `filenames` could use."""
    names = [_normalize_name(name) for name in filenames if is_media_filename(name)]
    counts = Counter(name.rpartition(".")[0] for name in names) + Counter(names)
    return {stem for stem, count in counts.items() if count > 1}


def _normalize_name(name: str) -> str:
    """On macOS, names that differ only in case or Unicode normalization refer to one file."""
    return unicodedata.normalize("NFC", name).casefold()
