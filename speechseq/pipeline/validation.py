"""Type checking of a chain, with errors that name the missing stages."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from types import NoneType

from speechseq.core.recording import Recording
from speechseq.errors import ChainError
from speechseq.pipeline.stages.base import OutputStage, RunContext, Stage


def bind_chain(
    chain: Sequence[Stage], context: RunContext, available_stages: Sequence[type[Stage]] = ()
) -> type | None:
    """Bind each stage to the output type of its predecessor. Return that of the last stage.

    Raises:
        ChainError: If the types do not match. It names the missing `available_stages`.
        OutputConflictError: If the output policy refuses a path.
    """
    for stage in chain:
        if isinstance(stage, OutputStage):
            stage.check_outputs()
    if chain[0].input_type is not None:
        route = " ".join(["scan PATH", *(_find_route(Recording, chain[0], available_stages) or [])])
        name = chain[0].name.split()[0]
        raise ChainError(f"'{route}' or 'load MANIFEST' is missing before '{name}'")
    record_type = chain[0].bind_input(NoneType, context)
    for previous, stage in pairwise(chain):
        previous_name, name = previous.name.split()[-1], stage.name.split()[0]
        if record_type is None:
            raise ChainError(f"'{previous_name}' ends a chain, so '{name}' cannot follow it")
        if stage.input_type is None:
            raise ChainError(f"'{name}' starts a chain, so it cannot follow '{previous_name}'")
        missing = _find_route(record_type, stage, available_stages)
        if missing is None:
            producer = next(
                (f"'{s.name}'" for s in available_stages if _is_accepted(s.output_type, stage)),
                "another stage",
            )
            raise ChainError(
                f"'{name}' requires the output of {producer}, so it cannot follow '{previous_name}'"
            )
        if missing:
            route = " ".join(missing)
            raise ChainError(f"'{route}' is missing between '{previous_name}' and '{name}'")
        record_type = stage.bind_input(record_type, context)
    return record_type


def validate_chain_end(
    last_stage: Stage, output_type: type, available_stages: Sequence[type[Stage]]
) -> None:
    """Raise `ChainError` if the `output_type` records of `last_stage` would be discarded."""
    if not last_stage.saves_records:
        consumers = [f"'{stage.name}'" for stage in _list_consumers(output_type, available_stages)]
        choices = " or ".join([*consumers, "'save MANIFEST'"])
        name = last_stage.name.split()[-1]
        raise ChainError(f"the results would be discarded: {choices} is missing after '{name}'")


def _is_accepted(record_type: type | None, stage: Stage | type[Stage]) -> bool:
    return bool(record_type and stage.input_type and issubclass(record_type, stage.input_type))


def _list_consumers(
    record_type: type, available_stages: Sequence[type[Stage]]
) -> list[type[Stage]]:
    """Return the stages that convert or consume `record_type`."""
    return [
        stage
        for stage in available_stages
        if _is_accepted(record_type, stage) and stage.output_type not in (record_type, object)
    ]


def _find_route(
    record_type: type, target: Stage, available_stages: Sequence[type[Stage]]
) -> list[str] | None:
    """Return the names of the fewest stages from `record_type` to the input of `target`."""
    queue, visited = deque([(record_type, list[str]())]), {record_type}
    while queue:
        record_type, route = queue.popleft()
        if _is_accepted(record_type, target):
            return route
        for stage in _list_consumers(record_type, available_stages):
            if stage.output_type and stage.output_type not in visited:
                visited.add(stage.output_type)
                queue.append((stage.output_type, [*route, stage.name]))
    return None
