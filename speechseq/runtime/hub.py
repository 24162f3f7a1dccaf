"""Downloading and verifying pretrained checkpoints: the only use of the network."""

import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

lazy import huggingface_hub as hub
lazy from huggingface_hub import constants
lazy from safetensors import SafetensorError, safe_open

from speechseq.errors import ModelError
from speechseq.filesystem.paths import is_file, is_missing
from speechseq.hashing import compute_digest
from speechseq.progress import get_console
from speechseq.runtime.cache import ensure_cached, get_cache_directory

WEIGHTS_FILE = "model.safetensors"
MAX_TIMEOUT_S = 86_400  # HF_HUB_ETAG_TIMEOUT overflows `select` from 2**31 ms on
METADATA_TIMEOUT_S = 60

_client_lock = threading.Lock()


@dataclass(frozen=True)
class Checkpoint:
    """A repository on Hugging Face or, without a `revision`, also a directory laid out like one.

    A checkpoint with a `revision` is one of the pinned public models, and needs no token.
    """

    name: str
    revision: str | None = None
    weights_sha256: str | None = None
    weights_file: str = WEIGHTS_FILE

    @property
    def cache_key(self) -> str:
        """Identifies the weights in the names of converted networks."""
        if self.revision:
            return self.revision[:12]
        path = self.fetch_file().resolve()
        state = f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}"
        return hashlib.sha256(state.encode(errors="replace")).hexdigest()[:12]

    def fetch_file(self, name: str | None = None) -> Path:
        """Return the path of a file, by default the weights. Download it if missing or corrupt."""
        name = name or self.weights_file
        if not self.revision and self._is_directory:
            if not is_file(Path(self.name, name)):
                raise ModelError(f"{self.name}: is not a directory that contains {name}")
            return Path(self.name, name)
        try:
            return self._fetch_from_hub(name)
        except ModelError:
            raise
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            hint = "" if self.revision else "it is not a directory, and may not be on the hub; "
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise ModelError(
                f"cannot fetch {name} of {self.name}; {hint}the first run needs the network, or "
                f"`speechseq download` beforehand ({cause})"
            ) from error

    def fetch_small_file(self, name: str | None = None) -> Path:
        """Like `fetch_file`, but later runs use a copy, and skip the hub client's slow import."""
        if not self.revision:
            return self.fetch_file(name)
        file_name = Path(name or self.weights_file).name

        def copy_file(directory: Path) -> None:
            shutil.copyfile(self.fetch_file(name), directory / file_name)

        return ensure_cached(f"file-{self.cache_key}-{file_name}", copy_file) / file_name

    @property
    def _is_directory(self) -> bool:
        """A mistyped path must not be sent out as a repository's name."""
        owner, *rest = self.name.split("/")
        return len(rest) != 1 or owner.startswith("~") or not is_missing(owner)

    def _fetch_from_hub(self, name: str) -> Path:
        sha256 = self.weights_sha256 if name == self.weights_file else None
        cached_path = hub.try_to_load_from_cache(self.name, name, revision=self.revision)
        is_cached = isinstance(cached_path, str)
        if isinstance(cached_path, str) and _is_valid(Path(cached_path), sha256):
            return Path(cached_path)
        reason = "again, as the cached file is corrupt" if is_cached else "(once)"
        get_console().print(f"Fetching {name} of {self.name} from huggingface.co {reason}")
        token = False if self.revision else None  # None: the user's own, for a private model
        with _configure_client():
            if name == self.weights_file and not sha256:  # a large file's ETag is its SHA-256
                url = hub.hf_hub_url(self.name, name, revision=self.revision)
                etag = hub.get_hf_file_metadata(url, token=token, timeout=METADATA_TIMEOUT_S).etag
                sha256 = etag if re.fullmatch("[0-9a-f]{64}", etag or "") else None
            path = Path(
                hub.hf_hub_download(
                    self.name, name, revision=self.revision, token=token, force_download=is_cached
                )
            )
        if not _is_valid(path, sha256):
            path.resolve().unlink()  # without a pinned digest, the next run would trust it
            raise ModelError(
                f"{name} of {self.name} failed verification; the next run downloads it again"
            )
        return path


@contextmanager
def _configure_client() -> Iterator[None]:
    """Turn off the telemetry of the hub's client and of Xet, and then restore the settings."""
    with _client_lock:
        previous = constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT
        constants.HF_HUB_DISABLE_TELEMETRY = True
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_S)
        try:
            yield
        finally:
            constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT = previous


def _is_valid(path: Path, sha256: str | None) -> bool:
    """Check that the file parses and, if `sha256` is given, that it has that digest."""
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            safe_open(path, "np")
    except ValueError, SafetensorError:
        return False
    return sha256 is None or _has_digest(path, sha256)


def _has_digest(path: Path, sha256: str) -> bool:
    """Hash the file once: a marker in the cache records each file status that has been verified."""
    status = path.stat()
    identity = f"{sha256} {os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"
    marker = get_cache_directory() / "verified" / compute_digest(identity)
    with suppress(OSError):
        if is_file(marker):
            return True
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            return False
    with suppress(OSError):  # a read-only cache only costs time
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return True
