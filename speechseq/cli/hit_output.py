"""The output options of `search` and `terms`, and the writing of their hits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from speechseq.cli.output_options import create_policy, overwrite_option
from speechseq.core.report import Report
from speechseq.filesystem.paths import is_file
from speechseq.formats.annotations.document import EXTENSIONS
from speechseq.pipeline.output.policy import OVERWRITE_POLICY, OutputPolicy, check_outside_index
from speechseq.progress import escape_unprintable
from speechseq.search.export.tables import (
    PER_RECORDING_FORMATS,
    SINGLE_FILE_FORMATS,
    QueryResult,
    render_hits,
)
lazy from speechseq import Index
lazy from speechseq.index.catalog import CatalogEntry
lazy from speechseq.search.export.files import save_by_recording
lazy from speechseq.search.export.html import render_html_report

HIT_FORMATS = SINGLE_FILE_FORMATS + PER_RECORDING_FORMATS


def hit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that `HitOutput.from_options` takes."""
    for option in (
        overwrite_option,
        click.option(
            "-o",
            "--output",
            type=click.Path(path_type=Path),
            help="The output file; a directory for eaf, textgrid, audacity and clips.",
        ),
        click.option(
            "-f",
            "--format",
            "format_name",
            type=click.Choice(HIT_FORMATS, case_sensitive=False),
            show_default="-o's extension, or table",
        ),
    ):
        command = option(command)
    return command


@dataclass(frozen=True)
class HitOutput:
    """The format and destination of hits. A `path` of None is standard output."""

    format_name: str
    path: Path | None
    policy: OutputPolicy

    @classmethod
    def from_options(cls, format_name: str | None, path: Path | None, overwrite: bool) -> HitOutput:
        """Resolve the format, and raise before any search runs if `path` may not be written."""
        extension = path.suffix.lower() if path else ""
        format_name = format_name or (extension[1:] if extension[1:] in HIT_FORMATS else "table")
        if path and EXTENSIONS.get(extension, format_name) != format_name:
            raise click.UsageError(
                f"-f {format_name} does not match the extension of {escape_unprintable(path)}"
            )
        if format_name in PER_RECORDING_FORMATS and not path:
            raise click.UsageError(f"-f {format_name} writes files for each recording; add -o DIR")
        policy = create_policy(overwrite)
        if path and format_name in SINGLE_FILE_FORMATS:
            policy.check_output(path)
        elif path and is_file(path):  # hits are appended to it, so it may also be a query
            OVERWRITE_POLICY.check_unprotected(path)
        elif path:
            check_outside_index(path)
        return cls(format_name, path, policy)

    @property
    def shows_empty_results(self) -> bool:
        """Whether the output itself tells the user about a query without hits."""
        return self.format_name == "table" and not self.path

    def write_results(
        self,
        results: Iterable[QueryResult],
        index: Index,
        report: Report,
        *,
        has_text_queries: bool,
    ) -> None:
        if self.path and self.format_name in PER_RECORDING_FORMATS:
            collected, entries = _collect_indexed_results(results, index)
            save_by_recording(
                collected,
                self.format_name,
                self.path,
                entries,
                OVERWRITE_POLICY,
                report.record_failure,
            )
            return
        chunks = render_hits(results, self.format_name, is_text_search=has_text_queries)
        if self.format_name == "html":
            chunks = render_html_report(
                *_collect_indexed_results(results, index), report.record_failure
            )
        with self.policy.open_output(self.path) as file:
            for chunk in chunks:
                file.write(chunk)
                file.flush()


def _collect_indexed_results(
    results: Iterable[QueryResult], index: Index
) -> tuple[list[QueryResult], dict[Path, CatalogEntry]]:
    """Return the results and the catalog entries, without recordings removed during the search."""
    collected, entries = list(results), index.store.get_entries_by_path()
    filtered = [
        QueryResult(query, [hit for hit in hits if hit.path in entries])
        for query, hits in collected
    ]
    return filtered, entries
