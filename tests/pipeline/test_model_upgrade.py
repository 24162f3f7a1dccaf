"""Transcripts of the earlier default model stay until the user names a model."""

import shutil

import pytest

from speechseq.models.pretrained import PARAKEET


@pytest.mark.parametrize(
    "command", ["transcribe corpus -o output", "index corpus -i index --transcribe"]
)
def test_default_model_transcribes_only_new_recordings(workspace, cli, decoded, command):
    shutil.rmtree("corpus")
    (workspace / "corpus").mkdir()
    shutil.copy("queries/village.opus", "corpus")
    cli(*command.split(), "--model", "openai/whisper-small")
    shutil.copy("queries/umbrella.opus", "corpus")

    def list_decoded(*options):
        decoded.clear()
        return cli(*command.split(), *options).stderr, set(decoded)

    summary, names = list_decoded()
    assert names == {"umbrella"}
    assert "1 kept from whisper-small" in summary
    assert list_decoded("--model", PARAKEET.name)[1] == {"village"}
    summary, names = list_decoded()
    assert (names, "whisper-small" in summary) == (set(), False)
