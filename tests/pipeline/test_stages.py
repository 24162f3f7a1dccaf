"""A stage that is defined outside the package runs in a chain, as one class and one command."""

import socket
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import click
import pytest

from speechseq.cli.commands.run import run
from speechseq.core.transcript import Segment, Transcript
from speechseq.pipeline.records import RecognizedRecording
from speechseq.pipeline.stages.base import AudioStage
from tests.support.stages import stub_recognition


@dataclass
class CountSegmentsStage(AudioStage[None]):
    """Append the number of speech segments in the audio to the first segment's text."""

    name = "count"
    progress_title = "Counting"
    input_type = RecognizedRecording
    output_type = RecognizedRecording

    label: str

    def plan_requirements(self, requirements, context):
        return requirements.add_fingerprint(f"count {self.label}")

    def load_models(self, threads):
        return None

    def process_records(self, models, records, report, threads):
        for record in records:
            segment_count = sum(1 for _ in record.open_segments().segmenter)
            (segment,) = record.transcript.segments
            segments = [replace(segment, text=f"{segment.text} {self.label}={segment_count}")]
            yield replace(record, transcript=replace(record.transcript, segments=segments))


@click.command()
@click.option("--label", default="n")
def count(label: str) -> CountSegmentsStage:
    return CountSegmentsStage(label)


@pytest.fixture(autouse=True)
def register_stage(workspace, monkeypatch):
    monkeypatch.setitem(run.commands, "count", count)
    segments = [Segment(0, 1, 0, "en", "hello", [])]
    stub_recognition(monkeypatch, lambda recording: Transcript(recording.path, 1, segments))


def test_new_stage_receives_transcript_and_audio(cli):
    manifest = cli(*"run scan corpus/storm.opus segment save -".split()).stdout
    expected_count = manifest.count('"start"')
    assert expected_count > 0
    cli(*"run scan corpus/storm.opus segment recognize count write -o out".split())
    assert Path("out/storm.txt").read_text() == f"hello n={expected_count}\n"


def test_outputs_are_skipped_until_option_of_new_stage_changes(cli, decoded):
    def run_with_label(label):
        decoded.clear()
        chain = f"run scan corpus/storm.opus segment recognize count --label {label} write -o out"
        return cli(*chain.split()).stderr

    run_with_label("a")
    assert "1 unchanged" in run_with_label("a")
    assert decoded == []
    assert "Processed 1 recording" in run_with_label("b")
    assert "b=" in Path("out/storm.txt").read_text()


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("scan corpus count write", "'segment recognize' is missing between 'scan' and 'count'"),
        ("scan corpus segment embed count write", "'count' requires the output of 'recognize'"),
        ("scan corpus segment recognize count", "'tag' or 'write' or 'save MANIFEST' is missing"),
    ],
)
def test_new_stage_is_type_checked(cli, chain, message):
    assert message in cli("run", *chain.split(), code=2).stderr


def test_cluster_without_dask_names_the_extra(workspace):
    program = (
        "import sys; sys.modules['distributed'] = None; import speechseq.cli.main as m; m.main()"
    )
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        command = [sys.executable, "-c", program, "index", "corpus", "--cluster", address]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "--cluster needs Dask" in result.stderr
