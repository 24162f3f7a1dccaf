"""Execution of a chain of stages: fusion, type checking, planning and streaming."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from speechseq.core.report import Report
from speechseq.pipeline.executors.base import Executor
from speechseq.pipeline.executors.local import LocalExecutor
from speechseq.pipeline.stages.base import Requirements, RunContext, Stage
from speechseq.pipeline.validation import bind_chain, validate_chain_end
lazy from speechseq.pipeline.executors.dask import DaskExecutor


def run_chain(
    stages: Sequence[Stage],
    report: Report,
    threads: int,
    cluster: str | None = None,
    available_stages: Sequence[type[Stage]] = (),
) -> None:
    """Run `stages`, the last of which must store its results.

    Args:
        stages: A source, and the stages that follow it.
        report: Receives the counts and the failures.
        threads: The number of threads on this machine.
        cluster: The address of a Dask scheduler that runs the stages that decode audio.
        available_stages: The stages that a `ChainError` may name as missing.
    """
    with closing(DaskExecutor(cluster, threads) if cluster else LocalExecutor(threads)) as executor:
        context, chain = RunContext(report, executor), _fuse_stages(stages)
        if output_type := bind_chain(chain, context, available_stages):
            validate_chain_end(chain[-1], output_type, available_stages)
        record_count = sum(1 for _ in _run_stages(chain, context))
    if output_type:  # a sink counts its own results
        report.n_done += record_count


def stream_chain(stages: Sequence[Stage], report: Report, executor: Executor) -> Iterator[Any]:
    """Yield the records of the last of `stages`. `executor` keeps its models for later calls."""
    context, chain = RunContext(report, executor), _fuse_stages(stages)
    bind_chain(chain, context)
    yield from _run_stages(chain, context)


def _fuse_stages(stages: Sequence[Stage]) -> list[Stage]:
    chain = list(stages)
    for stage in stages:
        if any(stage is other for other in chain):  # no earlier stage has absorbed it
            chain = stage.fuse_neighbors(chain)
    return chain


def _run_stages(chain: Sequence[Stage], context: RunContext) -> Iterator[Any]:
    source, *stages = chain
    with context.resources:
        records = source.run((), Requirements(), context)
        if records == []:
            for stage in stages:
                stage.handle_empty_input(context)
            return
        requirements, stage_requirements = Requirements(), []
        for stage in reversed(stages):
            stage_requirements.append(requirements)
            requirements = stage.plan_requirements(requirements, context)
        for stage, requirements in zip(stages, reversed(stage_requirements), strict=True):
            records = stage.run(records, requirements, context)
        yield from records
