"""The last step of a removal: replacing a model that was trained on the removed audio."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from speechseq.core.report import Report
from speechseq.errors import IndexAccessError, InputError
from speechseq.filesystem.paths import is_file
from speechseq.index.deletion import ERASURE_PENDING_MESSAGE
from speechseq.index.layout import CATALOG_FILE, IS_ERASING, IS_RESETTING_MODEL
from speechseq.index.lifecycle import open_writer
from speechseq.index.provenance import has_shipped_model
from speechseq.index.writer import IndexWriter
from speechseq.progress import get_console
lazy from speechseq.pipeline.reindexing import restore_shipped_model


@contextmanager
def open_index_writer(
    directory: Path,
    weights: Path | None,
    threads: int,
    on_failure: Callable[[InputError], None],
) -> Iterator[IndexWriter]:
    """Open a writer that completes a pending removal, or passes the cause to `on_failure`.

    The model is replaced last, because the caller's changes may relocate or remove the
    recordings that could not be read.
    """
    failures = []
    with open_writer(directory, weights, threads) as writer:
        yield writer
        writer.commit()
        try:
            complete_model_reset(writer, threads)
        except IndexAccessError as error:
            failures.append(InputError(directory, str(error)))
        if writer.catalog.get_metadata(IS_ERASING):
            failures += [
                InputError(shard, ERASURE_PENDING_MESSAGE)
                for shard in writer.delete_orphan_shards()
            ]
    for failure in failures:
        on_failure(failure)


def complete_pending_removal(
    directory: Path, threads: int, on_failure: Callable[[InputError], None]
) -> None:
    """Complete a pending removal, for a run with nothing to write. No index is created."""
    if is_file(directory / CATALOG_FILE):
        with open_index_writer(directory, None, threads, on_failure):
            pass


def complete_model_reset(writer: IndexWriter, threads: int) -> None:
    """Restore the shipped model if a removal requires it, or raise `IndexAccessError`."""
    if not writer.catalog.get_metadata(IS_RESETTING_MODEL):
        return
    if not has_shipped_model(writer.reader):
        get_console().print(
            "The adapted model was trained on removed audio; reindexing with the shipped model"
        )
    report = Report()
    try:
        restore_shipped_model(writer, threads, report)
    except IndexAccessError as error:
        causes = "; ".join(map(str, [*report.failures[:1], error]))
        raise IndexAccessError(
            f"the removal is pending, as the model adapted to that audio is still in use: {causes}"
        ) from error
    writer.delete_orphan_shards()
    writer.catalog.set_metadata(IS_RESETTING_MODEL, False)
