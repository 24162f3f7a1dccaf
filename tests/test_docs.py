"""The commands that the manual and `--help` show."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pympi
import pytest
from click.testing import CliRunner

from speechseq.cli.main import main
from tests.support.audio import DEMO, load_speech, make_noise, save_audio
from tests.support.monitoring import run_monitored

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These train for minutes, never exit, or need other machines or 2.5 GB. Other tests cover them.
PARSE_ONLY_PATTERN = re.compile(
    r"serve|adapt(?!.*--reset)|train (?!lm|tagger trips)|.*(--cluster|--weights|--model nvidia)"
)
QUICK_OPTIONS = {"train tagger": "--encoder none --steps 5"}
STORM_TEXT = "The storm came early in the morning. We could not see the lighthouse."


def extract_commands(text):
    commands = re.findall(
        r"(?:^|&& |\| |Example: )\s*speechseq (.*?)(?= &&|\s+#|$)", text, re.MULTILINE
    )
    return [command.replace("/mnt/tapes", "tapes") for command in commands]


def extract_page_commands(page):
    return extract_commands(
        "\n".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    )


def iter_commands(command=main):
    yield command
    if not getattr(command, "chain", False):
        for subcommand in getattr(command, "commands", {}).values():
            yield from iter_commands(subcommand)


def parse_arguments(arguments, command=main):
    """Check that each argument is a command, an option or an operand, without opening files."""
    remaining = command.make_parser(click.Context(command)).parse_args(arguments)[1]
    if isinstance(command, click.Group):
        while remaining:
            subcommand = command.commands[remaining[0]]
            if not command.chain:
                return parse_arguments(remaining[1:], subcommand)
            context = click.Context(
                subcommand, allow_extra_args=True, allow_interspersed_args=False
            )
            remaining = subcommand.make_parser(context).parse_args(remaining[1:])[1]
    assert not remaining
    return None


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """The files and indexes that the manual's examples refer to."""
    directory = tmp_path_factory.mktemp("manual")
    shutil.copytree(DEMO, directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    storm, word = load_speech("storm"), load_speech("lighthouse", "queries")
    delayed_storm = [*make_noise(8), *storm]  # puts "lighthouse" at 12.3 to 13.1 s
    for name in ("recordings/interview.mp3", "interview.mp3", "talk.mp3"):
        save_audio(directory / name, delayed_storm, "libmp3lame", 44_100)
    for name in "recordings/session2 talk talks/a calls/a tapes/a tapes/withdrawn/b".split():
        save_audio(
            directory / f"{name}.wav",
            load_speech("harbour") if name.endswith("b") else delayed_storm,
        )
    for name in ("word", "ama", "kofi", "esi", "clips/word"):
        save_audio(directory / f"{name}.wav", word)
    for name in ("notes", "session1", "talk"):
        document = pympi.Eaf()
        document.add_linked_file("talk.wav", "./talk.wav", "audio/x-wav")
        document.add_tier("words")
        document.add_annotation("words", 12_500, 13_250, "ŋàmba")
        document.to_file(directory / f"{name}.eaf")
    (directory / "transcripts").mkdir()
    for name in ("interview.txt", "minutes.txt", "manuals.txt"):
        (directory / name).write_text(STORM_TEXT)
    (directory / "transcripts/interview.vtt").write_text(
        f"WEBVTT\n\n00:08.000 --> 00:15.000\n{STORM_TEXT}\n"
    )
    for name in ("names.txt", "products.txt"):
        (directory / name).write_text("Zentrivo\n")
    templates = re.search(r"```text\n(.*?)```", (ROOT / "docs/tagging.md").read_text(), re.DOTALL)
    (directory / "trips.txt").write_text(templates[1])
    for command in (
        f"index {directory}/recordings -i {directory}/indexes/default",
        f"index {directory}/recordings -i {directory}/indexes/talks",
        f"train tagger {directory}/trips.txt -o {directory}/orders.safetensors "
        f"{QUICK_OPTIONS['train tagger']}",
    ):
        assert CliRunner().invoke(main, command.split()).exit_code == 0
    return directory


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_page_commands(page)], ids=lambda p: p.name
)
def test_documented_commands_succeed(page, example_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "home"))
    for command in extract_page_commands(page):
        parse_arguments(shlex.split(command))
        if not PARSE_ONLY_PATTERN.match(command):
            arguments = shlex.split(
                f"{command} {QUICK_OPTIONS.get(' '.join(command.split()[:2]), '')}"
            )
            if "-" in arguments:  # it reads a real pipe
                program = [sys.executable, "-m", "speechseq", *arguments]
                subprocess.run(program, input=b"Leave Taipei", check=True)
                continue
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
            assert result.exit_code == 0, (command, result.output)


@pytest.mark.parametrize("command", list(iter_commands()), ids=lambda command: command.name)
def test_command_help_has_valid_example(command):
    examples = extract_commands(command.help.replace("Start with:", "Example:"))
    assert examples
    for example in examples:
        parse_arguments(shlex.split(example))


def test_parse_arguments_rejects_unknown_option():
    with pytest.raises(click.NoSuchOption):
        parse_arguments("run scan a segment --chanels mix".split())


@pytest.mark.parametrize(
    ("typed_text", "expected"),
    [("tra", ["train", "transcribe"]), ("search a -f t", ["table", "tsv", "textgrid"])],
)
def test_shell_completion_lists_commands_and_formats(typed_text, expected):
    variables = {
        "COMP_WORDS": f"speechseq {typed_text}",
        "COMP_CWORD": str(len(typed_text.split())),
    }
    environment = variables | {"_SPEECHSEQ_COMPLETE": "bash_complete"}
    result = CliRunner().invoke(main, env=environment, prog_name="speechseq")
    assert [line.partition(",")[2] for line in result.stdout.split()] == expected


def test_help_and_info_import_no_slow_packages(demo_index, tmp_path):
    scan = ["run", "scan", DEMO, "save", "-"]
    for arguments in (["--help"], ["info", "-i", demo_index.folder], scan):
        result, _, imports = run_monitored(tmp_path, "-m", "speechseq", *arguments)
        assert result.returncode == 0
        assert not imports & {"torch", "openvino", "faiss", "numba", "fastapi", "matplotlib"}


def test_manual_has_no_broken_links():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / (target or page.name)
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ]
