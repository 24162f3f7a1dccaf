"""Adaptation of an index's embedding model to its corpus, and reset to the shipped model."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from unicodedata import normalize

from speechseq.core.report import Report
from speechseq.core.timing import Span
from speechseq.errors import InputError, OptionError, collect_errors
from speechseq.formats.annotations.document import EXTENSIONS, select_tier
from speechseq.formats.annotations.linked_media import find_media, select_timed_annotations
from speechseq.formats.annotations.loader import open_document
from speechseq.index.judgments import read_marks
from speechseq.index.model_swap import ModelSwap
from speechseq.index.provenance import has_shipped_model
from speechseq.index.reader import IndexReader
from speechseq.models.checkpoint import SEARCH_WEIGHTS, load_search_weights
from speechseq.pipeline.reindexing import locate_sources, reindex_recordings, restore_shipped_model
from speechseq.pipeline.removal import complete_model_reset, open_index_writer
from speechseq.progress import get_console
from speechseq.training.adaptation.labels import MAX_WORD_S, TermLabel
lazy from speechseq.training.adaptation.comparison import ValidationResult
lazy from speechseq.training.adaptation.recipe import adapt_search_model
lazy from speechseq.training.trainer import configure_torch


def adapt_index(
    index_directory: Path,
    annotations: Sequence[Path],
    tier: str | None,
    threads: int,
    report: Report,
) -> ValidationResult | None:
    """Train an adapted model, and reindex with it if validation shows an improvement.

    Returns None if it only resumed the reindexing of an interrupted run.
    """
    with open_index_writer(index_directory, None, threads, report.record_failure) as writer:
        complete_model_reset(writer, threads)  # training starts from the index's model
        sources, swap, result = locate_sources(writer.reader), ModelSwap(writer), None
        if swap.weights and swap.weights.digest == load_search_weights(SEARCH_WEIGHTS).digest:
            swap.abort()  # left by an interrupted reset
        if not swap.weights:
            labels = collect_labels(writer.reader, annotations, tier, report.record_failure)
            with tempfile.TemporaryDirectory() as temporary_directory:
                weights_path = Path(temporary_directory, "weights")
                with configure_torch(threads):
                    result = adapt_search_model(
                        writer.reader, sources, labels, weights_path, threads
                    )
                get_console().print(str(result))
                if not result.is_better:
                    return result
                swap.begin(weights_path)
        else:
            get_console().print(
                "Resuming with the model of the interrupted run; "
                "to train on newer labels, run the command again afterwards"
            )
        reindex_recordings(writer, sources, threads, report)
        return result


def reset_index(index_directory: Path, threads: int, report: Report) -> None:
    """Reindex with the shipped model, unless the index already uses it."""
    with open_index_writer(index_directory, None, threads, report.record_failure) as writer:
        if has_shipped_model(writer.reader):
            get_console().print("The index has the shipped model already")
        restore_shipped_model(writer, threads, report)


def collect_labels(
    reader: IndexReader,
    annotations: Sequence[Path],
    tier: str | None,
    on_failure: Callable[[InputError], None],
) -> list[TermLabel]:
    """Return training labels from `tier` of the `annotations` files and from the index's marks."""
    indexed_paths = (
        [entry.file.path for entry in reader.catalog.list_entries()] if annotations else []
    )
    labels = []
    for path in annotations:
        with collect_errors(path, on_failure):
            labels += [*_read_annotation_labels(reader, path, tier, indexed_paths, on_failure)]
    if annotations and not any(label.is_word for label in labels):
        raise OptionError(
            f"the files have no annotation of up to {MAX_WORD_S:g} s; "
            "select a tier of single words with --tier"
        )
    return labels + [
        TermLabel(
            mark.term, entry.recording_id, mark.channel, Span(mark.start, mark.end), mark.is_right
        )
        for mark in read_marks(reader)
        if (entry := reader.find_entry_at(mark.path))
    ]


def _read_annotation_labels(
    reader: IndexReader,
    path: Path,
    tier: str | None,
    indexed_paths: list[Path],
    on_failure: Callable[[InputError], None],
) -> Iterator[TermLabel]:
    if path.suffix.lower() not in EXTENSIONS:
        raise InputError(path, "is neither an ELAN nor a Praat file")
    document = open_document(path)
    linked_media = chain(find_media(document, []), find_media(document, indexed_paths))
    for recording, origin_ms in linked_media:
        if entry := reader.find_entry_at(recording):
            for text, span in select_timed_annotations(
                document, select_tier(document, tier), origin_ms, on_failure
            ):
                yield TermLabel(normalize("NFC", text), entry.recording_id, None, span, True)
            return
    raise InputError(path, "its recording is not in the index")
