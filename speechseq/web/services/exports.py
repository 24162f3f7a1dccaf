"""Export positive relevance judgments as one file, in any output format of `speechseq search`."""

import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from tempfile import mkdtemp

from fastapi import HTTPException

from speechseq.core.hits import Hit, Mark
from speechseq.errors import InputError, OptionError, name_os_errors
from speechseq.filesystem.paths import is_file
from speechseq.index.catalog import CatalogEntry
from speechseq.pipeline.output.policy import OVERWRITE_POLICY
from speechseq.pipeline.output.relinking import link_by_file_name
from speechseq.progress import escape_unprintable
from speechseq.search.export.files import save_by_recording
from speechseq.search.export.html import render_html_report
from speechseq.search.export.tables import SINGLE_FILE_FORMATS, QueryResult, render_hits
from speechseq.web.index_workers import IndexWorkers
from speechseq.web.services.audio import AudioService
from speechseq.web.services.recordings import encode_recording_id


def export_judgments(
    workers: IndexWorkers,
    audio: AudioService,
    format_name: str,
    term: str | None,
    temporary_directory: Path,
) -> Path:
    """Export `term`, or all terms if it is None, to a new subdirectory of `temporary_directory`."""
    marks, entries = workers.metadata_worker(
        lambda index: (index.marks(term), index.store.get_entries_by_path())
    )
    positives = [mark for mark in marks if mark.is_right and mark.path in entries]
    errors_by_path: dict[Path, str] = {}
    if format_name in ("html", "clips"):  # these embed audio, so each file must be unchanged
        paths = dict.fromkeys(mark.path for mark in positives)
        for path in paths:
            try:
                audio.resolve_source(encode_recording_id(entries[path]))
            except HTTPException as error:
                errors_by_path[path] = error.detail
        if errors_by_path and len(errors_by_path) == len(paths):
            raise HTTPException(409, next(iter(errors_by_path.values())))
    results = _group_by_term([mark for mark in positives if mark.path not in errors_by_path])
    return _write_export(
        results,
        format_name,
        entries,
        Path(mkdtemp(dir=temporary_directory)),
        [*errors_by_path.values()],
    )


def _group_by_term(positives: Sequence[Mark]) -> list[QueryResult]:
    """Convert judgments to hits with the score 1, grouped by term."""
    hits = defaultdict[str, list[Hit]](list)
    for mark in sorted(positives, key=lambda m: (m.term, m.path, m.start, m.channel)):
        hits[mark.term].append(Hit(mark.path, mark.channel, mark.start, mark.end, 1.0))
    if not hits:
        raise OptionError("nothing is marked right yet")
    return [QueryResult(*pair) for pair in hits.items()]


def _write_export(
    results: Sequence[QueryResult],
    format_name: str,
    entries: Mapping[Path, CatalogEntry],
    output_directory: Path,
    omissions: list[str],
) -> Path:
    """Write the export and return its path. Formats with a file per recording are zipped."""
    if format_name in SINGLE_FILE_FORMATS:
        output_path = (
            output_directory / f"accepted.{'jsonl' if format_name == 'json' else format_name}"
        )
        parts = render_hits(results, format_name, is_text_search=False)
        if format_name == "html":
            # The report lists its own failures.
            parts = render_html_report(results, entries, lambda _: None)
        with name_os_errors(output_path), output_path.open("wb") as file:
            file.writelines(parts)
            file.writelines(f"<p>Left out: {escape(line)}</p>\n".encode() for line in omissions)
        return output_path
    failures, staging_directory = list[InputError](), output_directory / "tree"
    save_by_recording(
        results, format_name, staging_directory, entries, OVERWRITE_POLICY, failures.append
    )
    output_path = output_directory / f"accepted-{format_name}.zip"
    with name_os_errors(output_path), zipfile.ZipFile(output_path, "w") as archive:
        for path in sorted(filter(is_file, staging_directory.rglob("*"))):
            if path.suffix == ".eaf":
                with name_os_errors(path):
                    path.write_bytes(link_by_file_name(path.read_bytes()))
            archive.write(
                path,
                escape_unprintable(path.relative_to(staging_directory).as_posix()).replace(
                    "\\", "_"
                ),
            )
        if lines := [
            *omissions,
            *(escape_unprintable(f"{f.path.name}: {f.cause}") for f in failures),
        ]:
            archive.writestr("left out.txt", "".join(f"{line}\n" for line in lines))
    return output_path
