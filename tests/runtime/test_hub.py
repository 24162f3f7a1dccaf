"""Downloads from a mock of the hub, with Hugging Face's default settings; the conversion cache."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from speechseq.runtime.cache import ensure_cached
from speechseq.runtime.hub import Checkpoint
from tests.support.hub import REVISION, XET_HASH, serve_hub

WEIGHTS = save({"w": np.arange(1000.0)})
PINNED = Checkpoint("owner/model", REVISION, hashlib.sha256(WEIGHTS).hexdigest())
UNPINNED = Checkpoint("owner/model")
ZEROED = WEIGHTS[:4000] + bytes(len(WEIGHTS) - 4000)


@pytest.fixture
def hub():
    with serve_hub(WEIGHTS) as server:
        yield server


@pytest.fixture
def fetch_weights(hub, tmp_path):
    """Call `checkpoint.fetch_file()` in a new process: the client reads its settings once."""

    def run_in_subprocess(checkpoint, setup="", **settings):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {"HF_HOME": tmp_path / "hf", "SPEECHSEQ_CACHE": tmp_path / "cache"}
        environment |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_secret", "NO_PROXY": "*"}
        program = (
            f"from speechseq.runtime.hub import *\n{setup}\nprint({checkpoint!r}.fetch_file())"
        )
        return subprocess.run(
            [sys.executable, "-c", program],
            env=environment | settings,
            capture_output=True,
            encoding="utf-8",
        )

    return run_in_subprocess


def get_downloaded_path(result):
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


@pytest.mark.parametrize("checkpoint", [PINNED, UNPINNED], ids=["pinned", "unpinned"])
def test_xet_download_is_accepted(fetch_weights, checkpoint):
    path = get_downloaded_path(fetch_weights(checkpoint))
    assert path.read_bytes() == WEIGHTS
    assert path.resolve().name == XET_HASH


def test_pinned_download_sends_no_token_and_no_telemetry(hub, fetch_weights):
    get_downloaded_path(fetch_weights(PINNED))
    routes = {path.split("/")[1] for path, _ in hub.requests}
    assert routes <= {"owner", "token", "v1", "v2", "xorb"}
    assert not [path for path, _ in hub.requests if "telemetry" in path]
    sent_headers = "".join(str(headers) for _, headers in hub.requests)
    assert "hf_hub/" in sent_headers
    assert "hf_secret" not in sent_headers
    assert "torch/" not in sent_headers


def test_unpinned_download_sends_token_for_private_models(hub, fetch_weights):
    get_downloaded_path(fetch_weights(UNPINNED))
    assert hub.requests[0][1]["Authorization"] == "Bearer hf_secret"


def test_verified_file_is_not_hashed_or_requested_again(hub, fetch_weights):
    path = get_downloaded_path(fetch_weights(PINNED))
    hub.requests.clear()
    assert get_downloaded_path(fetch_weights(PINNED, "del hashlib.file_digest")) == path
    assert not hub.requests


@pytest.mark.parametrize(
    ("checkpoint", "use_xet", "content"),
    [
        (PINNED, True, ZEROED),
        (PINNED, False, WEIGHTS[:4000]),
        (PINNED, False, b"<html>Sign in</html>"),
        (UNPINNED, True, ZEROED),
    ],
    ids=["zeroed", "truncated", "portal", "unpinned"],
)
def test_corrupt_download_is_rejected_and_retried(hub, fetch_weights, checkpoint, use_xet, content):
    hub.content, hub.use_xet = content, use_xet
    assert "failed verification" in fetch_weights(checkpoint).stderr
    hub.content = WEIGHTS
    assert get_downloaded_path(fetch_weights(checkpoint)).read_bytes() == WEIGHTS


@pytest.mark.parametrize("settings", [{}, {"HF_HUB_DISABLE_SYMLINKS": "1"}], ids=["links", "copy"])
def test_file_corrupted_in_cache_is_downloaded_again(fetch_weights, settings):
    path = get_downloaded_path(fetch_weights(PINNED, **settings))
    path.chmod(0o644)
    path.write_bytes(ZEROED)
    assert get_downloaded_path(fetch_weights(PINNED, **settings)).read_bytes() == WEIGHTS


def test_huge_metadata_timeout_does_not_overflow(fetch_weights):
    result = fetch_weights(PINNED, HF_HUB_ETAG_TIMEOUT="1500000000")
    assert get_downloaded_path(result).read_bytes() == WEIGHTS


@pytest.mark.parametrize("include_optional", [False, True])
def test_download_command_fetches_optional_model_only_with_all(cli, monkeypatch, include_optional):
    names = set()
    monkeypatch.setattr(Checkpoint, "fetch_file", lambda checkpoint, _: names.add(checkpoint.name))
    cli("download", *(["--all"] if include_optional else []))
    assert names >= {"openai/whisper-base", "openai/whisper-small", "intfloat/e5-small-v2"}
    assert ("openai/whisper-large-v3-turbo" in names) == include_optional


def test_damaged_cache_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEECHSEQ_CACHE", str(tmp_path))
    builds = []

    def build_entry(directory):
        (directory / "a").write_text("intact")
        builds.append(directory)

    def get_cached_file():
        return ensure_cached("net", build_entry) / "a"

    get_cached_file().write_text("")
    get_cached_file().unlink()
    assert [get_cached_file().read_text(), get_cached_file().read_text()] == ["intact", "intact"]
    assert len(builds) == 3
