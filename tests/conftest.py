"""Fixtures for all tests."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import speechseq
from speechseq.audio.decoding import reader as decoding
from speechseq.cli.main import main
from tests.support.audio import DEMO, LIGHTHOUSE
from tests.support.weights import create_negated_weights


@pytest.fixture
def negated_weights(tmp_path):
    return create_negated_weights(tmp_path / "negated.safetensors")


@pytest.fixture(scope="session")
def demo_index(tmp_path_factory):
    """An index of the demo corpus. It is shared, so tests must not modify it."""
    index = speechseq.Index(tmp_path_factory.mktemp("index"))
    assert not index.add(DEMO / "corpus").failures
    return index


@pytest.fixture
def workspace(tmp_path, monkeypatch) -> Path:
    """A temporary working directory with a copy of the demo files."""
    shutil.copytree(DEMO, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli():
    """A function that runs a command and checks its exit `code`. Exceptions propagate."""

    def run_command(*arguments, code=0):
        result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run_command


@pytest.fixture
def decoded(monkeypatch):
    """The stem of each recording that is decoded during the test, except for the demo query."""
    names, decode_in_worker = [], decoding.decode_in_worker

    def record_call(path, *arguments):
        if path != LIGHTHOUSE:
            names.append(path.stem)
        return decode_in_worker(path, *arguments)

    monkeypatch.setattr(decoding, "decode_in_worker", record_call)
    return names
