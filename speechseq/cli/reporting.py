"""A command's report: one line per failed file, a summary, warnings and the exit code."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from speechseq.core.report import Report
from speechseq.progress import escape_unprintable, get_console

REPLACED_HEADING = "These files changed, and their earlier results were replaced:"
DIAGNOSTIC_HEADINGS = {
    "confidence": "Low confidence; check these against the audio:",
    "language": "The language is uncertain, so the text may be wrong. Set it with --language. If "
    "the model does not support it, search by example: speechseq index, then speechseq search.",
    "marks": "These marks were lost, because their audio is not in the recording as now indexed; "
    "indexing its earlier version restores them:",
    "removed": "Skipped, because another file was removed under this name; --restore indexes them:",
    "omission": "Speech got no words, as happens in a language that the model does not support; "
    "search it by example:",
    "outdated": "The recordings of these user-edited files changed; --overwrite replaces them:",
    "unused": "These files, or the stated parts of them, were not imported as transcripts:",
}


@contextmanager
def open_report(verb: str | None = None) -> Iterator[Report]:
    """Yield a report that prints failures as they occur, and exit with 1 if there were any.

    With a `verb`, such as "Indexed", also print a summary and the diagnostics at the end.
    """
    start_time = time.monotonic()
    report = Report(
        on_failure=lambda error: get_console().print(f"error: {escape_unprintable(error)}")
    )
    yield report
    if verb:
        click.echo(_format_summary(verb, report, time.monotonic() - start_time), err=True)
        if report.replaced:
            lines = (f"  {escape_unprintable(path)}" for path in report.replaced)
            click.echo("\n".join([REPLACED_HEADING, *lines]), err=True)
        for kind, heading in DIAGNOSTIC_HEADINGS.items():
            if diagnostics := [
                diagnostic for diagnostic in report.doubts if diagnostic.kind == kind
            ]:
                lines = (
                    f"  {escape_unprintable(diagnostic.path)}: {diagnostic.cause}"
                    for diagnostic in diagnostics
                )
                click.echo("\n".join([heading, *lines]), err=True)
    if report.failures:
        raise click.exceptions.Exit(1)


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _format_summary(verb: str, report: Report, elapsed_s: float) -> str:
    duration = f" ({_format_duration(report.duration_s)})" if report.duration_s else ""
    counts = {
        "unchanged": report.n_unchanged,
        "moved or copied": report.n_moved,
        "with your own files, which are kept": report.n_kept,
        "removed earlier (--restore takes them)": report.n_removed,
        "missing, and kept in the index": report.n_missing,
        "transcribed": report.n_transcribed,
        "kept from whisper-small (name a --model to replace them)": report.n_superseded,
        "with your transcripts": report.n_imported,
        "with errors": len({error.path for error in report.failures}),
    }
    recordings = format_count(report.n_done, "recording")
    summary = f"{verb} {recordings}{duration} in {_format_duration(elapsed_s)}"
    return (
        "; ".join([summary, *(f"{count} {label}" for label, count in counts.items() if count)])
        + "."
    )


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
