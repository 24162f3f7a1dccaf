"""`--overwrite`, and the output policy that follows from a command's parameters."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from speechseq.asr.options import RecognitionOptions
from speechseq.filesystem.paths import is_confirmed, is_directory
from speechseq.pipeline.output.policy import OutputPolicy
from speechseq.pipeline.output.protected_files import list_index_files

MODEL_PARAMETERS = ("model", "encoder")  # a name, or a directory that is read as a whole
DATASET_PARAMETERS = ("data", "speech", "foreign", "examples")
DATASET_SUFFIXES = (".eaf", ".textgrid", ".tsv")  # what is read there besides recordings

overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace edited files and those of other commands; never an input or a recording.",
)


def create_policy(overwrite: bool, extra_inputs: Iterable[Path] = ()) -> OutputPolicy:
    """Return the policy of the running command, whose path parameters are its inputs."""
    context = click.get_current_context()
    command = context.command_path.removeprefix(context.find_root().command_path).strip()
    return OutputPolicy(command, [*list_inputs(context.params), *extra_inputs], overwrite)


def create_checked_policy(
    output: Path | None, overwrite: bool, extra_inputs: Iterable[Path] = ()
) -> OutputPolicy:
    """Return `create_policy(overwrite, extra_inputs)`, or raise if it refuses the file `output`."""
    policy = create_policy(overwrite, extra_inputs)
    if output:
        policy.check_output(output)
    return policy


def list_inputs(parameters: Mapping[str, Any]) -> Iterator[Path]:
    """Yield the files that `parameters` name, except `output`."""
    for name, values in parameters.items():
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, RecognitionOptions):
                yield from list_inputs(vars(value))
            elif name != "output" and (
                isinstance(value, Path) or (value and name in MODEL_PARAMETERS)
            ):
                yield from _expand_input(name, Path(value))


def _expand_input(name: str, path: Path) -> Iterable[Path]:
    if not is_confirmed(is_directory, path):
        return [path]
    if name == "index":
        return list_index_files(path)
    if name in MODEL_PARAMETERS:
        return path.iterdir()
    if name in DATASET_PARAMETERS:
        return (file for file in path.rglob("*") if file.suffix.lower() in DATASET_SUFFIXES)
    return []  # a directory of recordings, which are protected anyway
