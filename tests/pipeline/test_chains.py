"""`speechseq run`: chains of stages, manifests and the scripts in `pipelines/`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import speechseq
from tests.support.audio import DEMO_NAMES, LIGHTHOUSE, find_matching_recordings

PIPELINES = Path(__file__).parents[2] / "pipelines"
# The index and the transcript file that each script creates.
EXPECTED_OUTPUTS = {
    "index.sh": ("result", None),
    "transcribe.sh": (None, "result/storm.txt"),
    "index-and-transcribe.sh": ("result/index", "result/transcripts/storm.json"),
    "calls.sh": (None, "result"),
}


def search_index(index_directory):
    return [
        (hit.path.name, hit.start, hit.end, round(hit.score, 3))
        for hit in speechseq.Index(index_directory).search(LIGHTHOUSE, top=3)
    ]


@pytest.mark.parametrize("script", sorted(PIPELINES.glob("*.sh")), ids=lambda path: path.name)
def test_pipeline_script_creates_expected_outputs(workspace, script):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    subprocess.run([script, "corpus/storm.opus", "result"], env=environment, check=True)
    index, transcript = EXPECTED_OUTPUTS[script.name]
    if index:
        assert [hit.path.stem for hit in speechseq.Index(index).search(LIGHTHOUSE, top=None)] == [
            "storm"
        ]
    if transcript:
        assert "early in the morning" in (workspace / transcript).read_text()


def test_save_replaces_only_manifests(workspace, cli):
    for _ in range(2):
        cli(*"run scan corpus save m.jsonl".split())
    for name in ("text.tsv", "corpus/storm.opus"):
        content = Path(name).read_bytes()
        cli("run", "scan", "corpus", "save", name, code=2)
        assert Path(name).read_bytes() == content


def test_index_and_transcribe_chain_decodes_each_file_once(workspace, demo_index, cli, decoded):
    Path("corpus/empty.wav").touch()
    cli("index", "corpus/garden.opus", "-i", "index")
    cli("transcribe", "corpus/harbour.opus", "-o", "texts")
    decoded.clear()
    chain = "run scan corpus segment embed store -i index recognize write -o texts".split()
    summary = cli(*chain, code=1).stderr
    assert sorted(decoded) == sorted([*DEMO_NAMES, "empty"])
    assert summary.count("empty.wav") == 1
    assert "Processed 5 recordings" in summary
    assert search_index("index") == search_index(demo_index.folder)
    assert [error.path.name for error in speechseq.Index("index").info().failures] == ["empty.wav"]
    assert "early in the morning" in Path("texts/storm.txt").read_text()
    decoded.clear()
    cli(*chain, code=1)
    assert decoded == ["empty"]


@pytest.mark.parametrize("split_index", [0, 1, 2])
def test_indexing_via_manifest_matches_index_command(workspace, demo_index, cli, split_index):
    stages = ["segment", "embed"]
    cli("run", "scan", "corpus", *stages[:split_index], "save", "kept/m.jsonl")
    cli("run", "load", "kept/m.jsonl", *stages[split_index:], "store", "-i", "index")
    assert search_index("index") == search_index(demo_index.folder)


@pytest.mark.parametrize("split_index", [0, 1, 2])
def test_transcribing_via_manifest_matches_transcribe_command(workspace, cli, split_index):
    stages = ["segment", "recognize"]
    Path("m.jsonl").write_text(
        cli("run", "scan", "corpus/storm.opus", *stages[:split_index], "save", "-").stdout
    )
    actual = json.loads(
        cli("run", "load", "m.jsonl", *stages[split_index:], "write", "-f", "json").stdout
    )
    expected = json.loads(cli("transcribe", workspace / "corpus/storm.opus", "-f", "json").stdout)
    assert actual == expected


def test_intermediate_save_forwards_records(workspace, demo_index, cli):
    cli(*"run scan corpus save a segment save b embed save c store -i index".split())
    assert [len(Path(name).read_text().splitlines()) for name in "abc"] == [6, 6, 6]
    assert search_index("index") == search_index(demo_index.folder)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("scan corpus embed store", "'segment' is missing between 'scan' and 'embed'"),
        ("scan corpus store", "'segment embed' is missing"),
        ("scan corpus segment write", "'recognize' is missing"),
        ("embed store", "'scan PATH segment' or 'load MANIFEST' is missing"),
        ("scan corpus segment embed", "'store' or 'save MANIFEST' is missing"),
        ("scan corpus segment recognize store", "'store' requires the output of 'embed'"),
        ("scan corpus segment embed store write", "'store' ends a chain"),
        ("scan corpus save m.jsonl scan queries", "'scan' starts a chain"),
    ],
)
def test_invalid_chain_is_rejected_before_processing(workspace, cli, chain, message):
    paths_before = set(workspace.rglob("*"))
    assert message in cli("run", *chain.split(), code=2).stderr
    assert set(workspace.rglob("*")) == paths_before


def test_handwritten_manifest_needs_only_paths_and_times(workspace, cli):
    line = '{"Path": "storm.opus", "stretches": [{"start": 0.3, "end": 3.2}]}'
    Path("corpus/m.jsonl").write_text(f"\ufeff\r\n{line}\r\n\r\n")
    cli("run", "load", "corpus/m.jsonl", "recognize", "write", "-o", "out")
    assert Path("out/storm.txt").read_text() == "The storm came early in the morning.\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("corpus/storm.opus", "line 1 is not a complete JSON object"),
        ('{"stretches": []}', "line 1 lacks the field 'path'"),
        (
            '{"path": "corpus/storm.opus", "name": "../escaped", "stretches": []}',
            "must be a relative path inside the output directory",
        ),
        (
            '{"path": "corpus/storm.opus", "stretches": [{"start": 2, "end": 1}]}',
            "got start 2.0 and end 1.0",
        ),
        (
            '{"path": "corpus/storm.opus", "stretches": [{"start": -1, "end": 1}]}',
            "start must be at least 0, got -1.0",
        ),
        (
            '{"path": "corpus/storm.opus", "stretches": [{"channel": -1, "start": 0, "end": 1}]}',
            "channel must be at least 0, got -1",
        ),
        ('{"path": "corpus/storm.opus", "stretches": [{"start": 90, "end": 91}]}', "ends before"),
        ('{"path": "corpus/storm.opus", "size": 1, "stretches": []}', "has changed"),
    ],
)
def test_invalid_manifest_error_states_cause(workspace, cli, line, message):
    Path("m.jsonl").write_text(line)
    assert (
        message in cli("run", "load", "m.jsonl", "recognize", "write", "-o", "out", code=1).stderr
    )
    assert not list(workspace.rglob("*.txt"))


def test_file_partially_indexed_from_manifest_is_reindexed(workspace, cli):
    line = '{"path": "corpus/storm.opus", "stretches": [{"start": 0, "end": 2}]}\n'
    Path("m.jsonl").write_text(line * 2)
    assert (
        "line 2: duplicates the recording"
        in cli("run", "load", "m.jsonl", "embed", "store", code=1).stderr
    )
    assert find_matching_recordings(speechseq.Index()) == set()
    cli("index", "corpus/storm.opus")
    assert find_matching_recordings(speechseq.Index()) == {"storm"}
