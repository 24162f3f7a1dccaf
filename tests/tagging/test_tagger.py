"""End-to-end tests of training and tagging."""

import csv
import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file
lazy from transformers import AutoModel, AutoTokenizer

import speechseq
from speechseq.cli.commands.demo import DEMO_STEPS
from speechseq.cli.main import main
from speechseq.core.transcript import Segment, Transcript, Word
from speechseq.models.bert.encoder import TextEncoder
from speechseq.models.pretrained import E5
from speechseq.parallel import open_thread_pool
from speechseq.tagging.turns import Document
from speechseq.training.tagger import recipe as tagger_recipe
from tests.support.audio import DEMO

FIELDS_DIRECTORY = Path(__file__).parents[2] / "pipelines/fields"
TINY_MODEL_OPTIONS = "--encoder none --hidden 16 --no-small-talk".split()
ROLES_CONLL = "".join(
    f"{verb}\tO\n{city}\tB-{role}\n\n"
    for verb, role in [("arrive", "destination"), ("leave", "origin")]
    for city in ["Taipei", "Oslo", "Lima"]
)


def train_model(directory, source, *options):
    arguments = ["train", "tagger", source, "-o", directory / "model", "--threads", 1, *options]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return directory / "model"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The tagger that the demo trains."""
    (command,) = (shlex.split(command) for _, command in DEMO_STEPS if command.startswith("train"))
    return train_model(tmp_path_factory.mktemp("trips"), DEMO / "trips.templates", *command[5:])


def get_slot_values(result):
    return [(slot.name, slot.text) for slot in result.slots]


def make_transcript(*lines, confidence=0.9):
    """Build a transcript from (start, channel, text) tuples. Each word lasts 0.5 s."""
    segments = []
    for start, channel, text in lines:
        words = [
            Word(w, start + n / 2, start + n / 2 + 0.5, confidence)
            for n, w in enumerate(text.split())
        ]
        segments.append(Segment(start, words[-1].end, channel, "en", text, words))
    return Transcript(Path("call.wav"), 60, segments)


def test_demo_recordings_are_tagged_by_command_and_chain(model, workspace, cli):
    table = cli("tag", "trips", "--model", model, "-f", "csv").stdout
    arrive, leave = csv.DictReader(io.StringIO(table))
    assert (arrive["destination"], arrive["origin"]) == ("Taipei", "")
    assert (leave["destination"], leave["origin"]) == ("", "Taipei")
    assert all(row["date"].lstrip("'").startswith("November") for row in (arrive, leave))
    assert 0.6 < float(leave["origin_start"]) < float(leave["date_start"]) < float(leave["end"])

    chain = ["run", "scan", "trips", "segment", "recognize", "tag", "--model", model, "write"]
    cli(*chain, "-o", "out", "-f", "csv,json")
    assert Path("out/leave.tags.csv").read_text().splitlines()[1] == table.splitlines()[2]
    assert "2 unchanged" in cli(*chain, "-o", "out", "-f", "csv,json").stderr


@pytest.mark.parametrize("name", ["orders", "travel"])
def test_example_pipeline_runs_train_and_tag(name, tmp_path):
    """A stub executable prints its arguments; other tests cover the commands themselves."""
    (tmp_path / "speechseq").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "speechseq").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = [FIELDS_DIRECTORY / f"{name}.sh", "calls", tmp_path / "m", "--seed", "1"]
    assert subprocess.check_output(command, env=environment, text=True).splitlines() == [
        f"train tagger {FIELDS_DIRECTORY / name}.txt -o {tmp_path}/m --seed 1",
        f"run scan calls segment recognize tag --model {tmp_path}/m write -f csv",
    ]


def test_call_with_unseen_wording_is_tagged_by_turn(tmp_path):
    path = train_model(
        tmp_path, FIELDS_DIRECTORY / "travel.txt", "--hidden", "32", "--steps", "120"
    )
    call = make_transcript(
        (0, 0, "Good afternoon, how are you keeping?"),
        (4, 1, "My booking number is 007120."),
        (8, 0, "Thank you kindly."),
        (10, 1, "We hope to land in Vienna tomorrow. Then I leave Vienna for TAIPEI."),
    )
    result = speechseq.Tagger(path).tag_transcript(call)
    assert [turn.label for turn in result.turns] == [None, "status", None, "book", "book"]
    assert result.label == "book"
    assert [(s.name, s.text, s.channel, s.start, s.end) for s in result.slots] == [
        ("booking", "007120", 1, 6, 6.5),
        ("destination", "Vienna", 1, 12.5, 13),
        ("date", "tomorrow", 1, 13, 13.5),
        ("origin", "Vienna", 1, 15, 15.5),
        ("destination", "Taipei", 1, 16, 16.5),
    ]
    assert all(0.3 < slot.confidence <= 0.9 for slot in result.slots)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--loss svm",
        "--cell peephole --direction forward",
        "--cell attention --depth 2 --clip 1",
    ],
)
def test_context_determines_slot_of_same_value(tmp_path, options):
    (tmp_path / "roles").write_text(ROLES_CONLL)
    path = train_model(
        tmp_path, tmp_path / "roles", *TINY_MODEL_OPTIONS, "--steps", "40", *options.split()
    )
    arrive, leave = speechseq.Tagger(path).tag_texts(["Arrive Taipei!", "leave taipei"])
    assert (get_slot_values(arrive), get_slot_values(leave)) == (
        [("destination", "Taipei")],
        [("origin", "taipei")],
    )


def test_labeled_table_trains_classifier_with_timed_key_terms(tmp_path):
    words_by_label = {"glad": ["wonderful", "superb"], "cross": ["dreadful", "awful"]}
    rows = [
        f"{template.format(noun, word)},{label}\n"
        for label, words in words_by_label.items()
        for word in words
        for noun in ("food", "room", "bus", "desk")
        for template in ("the {} was {} today", "our {} is {}", "a {1} {0} we had")
    ]
    (tmp_path / "moods.csv").write_text("text,label\n" + "".join(rows))
    tagger = speechseq.Tagger(
        train_model(tmp_path, tmp_path / "moods.csv", *TINY_MODEL_OPTIONS, "--steps", "60")
    )
    for label, (word, _) in words_by_label.items():
        result = tagger.tag_transcript(make_transcript((10, 0, f"Our bus was {word} today.")))
        term = result.key_terms[0]
        assert (result.label, result.slots, term.text, term.start) == (label, [], word, 11.5)


def test_text_transcripts_and_manifests_give_same_slots(model, workspace, cli):
    call = make_transcript((1, 0, "Hello, good morning."), (5, 1, "Leave New York for Lima."))
    for name in ("call.json", "call.srt", "call.txt", "call.csv"):
        call.save(f"written/{name}")
        lines = cli("tag", f"written/{name}", "--model", model).stdout.splitlines()
        actual = [(s["name"], s["text"]) for line in lines for s in json.loads(line)["slots"]]
        assert actual == [("origin", "New York"), ("destination", "Lima")]
    expected = cli("tag", "written", "--model", model, "-f", "conll").stdout
    assert "# label = trip\nLeave\tO\nNew\tB-origin\nYork\tI-origin\nfor\tO\nLima.\tB-" in expected
    cli("run", "load", "written/call.json", "tag", "--model", model, "save", "m.jsonl")
    actual = cli("run", "load", "m.jsonl", "write", "-f", "conll").stdout
    assert actual.replace(f"{workspace / 'written'}/", "") == expected
    assert "choose from json" in cli("run", "load", "m.jsonl", "write", "-f", "srt", code=2).stderr


def test_tagging_with_converted_network_does_not_import_torch(model):
    speechseq.Tagger(model)
    command = [sys.executable, "-X", "importtime", "-m", "speechseq", "tag", "-", "--model", model]
    result = subprocess.run(command, input="fly to Oslo\n", capture_output=True, text=True)
    assert json.loads(result.stdout)["slots"][0]["text"] == "Oslo"
    imports = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imports & {"openvino", "torch", "numba", "sklearn", "av"} == {"openvino"}


def test_invalid_input_fails_individually_and_overwrites_nothing(model, workspace, cli):
    Path("good.txt").write_text("fly to Oslo\n\n...\n")
    Path("bad.json").write_text('{"segments": 1}')
    result = cli("tag", "bad.json", "missing.txt", "good.txt", "--model", model, code=1)
    assert [json.loads(line)["line"] for line in result.stdout.splitlines()] == [1, 3]
    assert "bad.json: is not a JSON" in result.stderr
    assert "missing.txt: no such file" in result.stderr
    cli("tag", "good.txt", "--model", model, "-o", "bad.json", code=2)
    cli("tag", "good.txt", "--model", model, "-o", "good.txt", "--overwrite", code=2)
    cli("train", "tagger", "trips.templates", "-o", "good.txt", code=2)
    assert Path("good.txt").read_text().startswith("fly")
    assert "not a valid model" in cli("tag", "good.txt", "--model", "good.txt", code=1).stderr
    save_file(load_file(model), "later", {"speechseq": '{"kind": "tagger", "format": 99}'})
    assert "format 99" in cli("tag", "good.txt", "--model", "later", code=1).stderr


def test_rerun_replaces_earlier_output_and_skips_it_as_input(model, workspace, cli):
    Path("texts").mkdir()
    for name in ("a.csv", "a.txt", "a.tags.json"):
        Path("texts", name).write_text("text\nfly to Oslo\n")
    tag = ["tag", "--model", model, "--overwrite", "-o"]
    assert "is an input" in cli(*tag, "texts/a.csv", "texts", code=2).stderr
    assert "name the format" in cli(*tag, "o.xlsx", "texts", code=2).stderr
    for name in 2 * ["texts/x.json", "texts/y.conll", "texts/z.csv"]:
        cli(*tag, name, "texts")
    assert len((before := Path("texts/z.csv").read_text()).splitlines()) == 2
    cli(*tag, "texts/z.csv", "missing.txt", code=1)
    assert Path("texts/z.csv").read_text() == before


def test_only_low_confidence_values_are_corrected_and_codes_keep_zeros(workspace, cli):
    Path("bank").write_text(
        "[pay]\n(pay|send it to) {payee} [now]\n[block]\nblock my {card} [ending in {code}]\n"
        "payee: John Smith, Paul Young, Li Wei, Anna Berg\ncode: 1234, 0042, 987\n"
        "card: MasterCard Gold, Visa, debit card\n[none]\nwe were all (young|there) once"
    )
    path = train_model(workspace, "bank", "--encoder", "none", "--hidden", "32", "--steps", "100")
    tagger = speechseq.Tagger(path)

    def tag_slots(text, confidence):
        return tagger.tag_transcript(make_transcript((0, 0, text), confidence=confidence)).slots

    (confident,), (uncertain,) = (
        tag_slots("Send it to Joan Smith.", confidence) for confidence in (0.85, 0.3)
    )
    assert (confident.text, confident.corrected) == ("Joan Smith", False)
    assert (uncertain.text, uncertain.heard, uncertain.corrected) == (
        "John Smith",
        "Joan Smith",
        True,
    )
    assert uncertain.confidence < 0.27
    assert tag_slots("We were all young once.", 0.3) == []
    (result,) = tagger.tag_texts("block my master card gold ending in oh oh four two")
    assert get_slot_values(result) == [("card", "MasterCard Gold"), ("code", "0042")]
    assert get_slot_values(tagger.tag_text("block my Visa ending in oh 987"))[1] == (
        "code",
        "oh 987",
    )
    Path("talk.txt").write_text("we were all young once")
    assert "# label = none\n" in cli("tag", "talk.txt", "--model", path, "-f", "conll").stdout


def test_training_resumes_exactly_only_with_same_data_and_options(workspace, cli, monkeypatch):
    monkeypatch.setenv("SPEECHSEQ_CACHE", "cache")
    Path("roles").write_text(ROLES_CONLL)
    Path("other").write_text(ROLES_CONLL.replace("Oslo", "Rome"))
    train = ["train", "tagger", *TINY_MODEL_OPTIONS, "--steps", "8", "--threads", "1"]
    compute_losses, calls = tagger_recipe._compute_losses, []

    def interrupt_once(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return compute_losses(*arguments)

    def count_steps(*arguments):
        initial_count = len(calls)
        cli(*train, *arguments)
        return len(calls) - initial_count

    monkeypatch.setattr(tagger_recipe, "_compute_losses", interrupt_once)
    cli(*train, "roles", "-o", "resumed", code=1)
    assert count_steps("other", "-o", "m") == count_steps("roles", "-o", "m", "--loss", "svm") == 8
    assert (count_steps("roles", "-o", "resumed"), count_steps("roles", "-o", "whole")) == (4, 8)
    assert Path("resumed").read_bytes() == Path("whole").read_bytes()


def test_text_encoder_matches_transformers():
    words = "book a table at zentrivo please".split()
    with open_thread_pool(1) as pool:
        encoder = TextEncoder(E5.name, 1)
        (unbatched,) = encoder.encode_sentences([words], pool)
        np.testing.assert_allclose(
            encoder.encode_sentences([words[::-1], words], pool)[1], unbatched, atol=0.2
        )
    directory = E5.fetch_file().parent
    inputs = AutoTokenizer.from_pretrained(directory)(" ".join(words), return_tensors="pt")
    states = AutoModel.from_pretrained(directory)(**inputs).last_hidden_state[0]
    expected = torch.stack([states[slice(*inputs.word_to_tokens(n))].mean(0) for n in range(6)])
    assert torch.cosine_similarity(expected, torch.tensor(unbatched[:, -384:])).min() > 0.98


def test_named_speakers_on_one_channel_get_separate_turns():
    segments = [
        Segment(0, 1, 0, "en", "Fly to", [], speaker="Agent"),
        Segment(1.1, 2, 0, "en", "Taipei please", [], speaker="Caller"),
    ]
    document = Document.from_transcript(Transcript(Path("call.vtt"), 2, segments))
    assert len(document.turns) == 2
