"""Reindexing: embedding every recording of an index with a different model."""

from collections.abc import Iterator

from speechseq.audio.segmentation import FixedSegmenter
from speechseq.core.recording import Recording
from speechseq.core.report import Report
from speechseq.core.timing import EMBEDDING_HOP, Span, to_seconds
from speechseq.embedding.model import SearchModel
from speechseq.embedding.records import SegmentSpool
from speechseq.errors import CorruptAudioError, IndexAccessError, InputError, InterruptedAudioError
from speechseq.filesystem.change_detection import FileComparator
from speechseq.index.layout import SegmentTable
from speechseq.index.model_swap import ModelSwap
from speechseq.index.provenance import has_shipped_model
from speechseq.index.reader import IndexReader
from speechseq.index.writer import IndexWriter
from speechseq.models.checkpoint import SEARCH_WEIGHTS, load_search_weights
from speechseq.options import ChannelMode
from speechseq.pipeline.records import SegmentedRecording
from speechseq.pipeline.stages.embed import EmbedStage

type AudioSource = tuple[Recording, ChannelMode]


def locate_sources(reader: IndexReader) -> dict[int, AudioSource]:
    """Return an unchanged audio file for each recording that has speech, by recording ID.

    Raises:
        IndexAccessError: If all files of a recording are missing or changed since indexing.
    """
    comparator, checksums = FileComparator(), reader.catalog.get_checksums()
    sources: dict[int, AudioSource] = {}
    errors_by_id: dict[int, InputError] = {}
    for entry in reader.catalog.list_entries():
        if entry.recording_id in checksums and entry.recording_id not in sources:
            try:
                file = Recording.from_path(entry.file.path)
                if not comparator.has_same_content(entry.file, file):
                    raise InputError(file.path, "has changed since it was indexed")
                sources[entry.recording_id] = file, "mix" if entry.is_mixed else "auto"
            except InputError as error:
                errors_by_id[entry.recording_id] = error
    if errors := [
        error for recording_id, error in errors_by_id.items() if recording_id not in sources
    ]:
        suffix = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        raise IndexAccessError(
            f"{errors[0]}{suffix}. Changing the model requires the audio of every recording: "
            "connect the disk, run `speechseq index`, or run `speechseq remove --missing`"
        )
    return sources


def create_fixed_segmenter(source: AudioSource, segments: SegmentTable) -> FixedSegmenter:
    """Return a segmenter that yields exactly the indexed `segments` of `source`."""
    spans = [
        (channel, Span(to_seconds(start), to_seconds(start + frame_count * EMBEDDING_HOP)))
        for channel, start, frame_count in segments[["channel", "start", "n_frames"]].tolist()
    ]
    return FixedSegmenter(source[0].path, source[1], spans)


def restore_shipped_model(writer: IndexWriter, threads: int, report: Report) -> None:
    """Embed every recording with the shipped model, or resume doing so, unless it is in use."""
    swap, shipped_weights = ModelSwap(writer), load_search_weights(SEARCH_WEIGHTS)
    if has_shipped_model(writer.reader):
        swap.abort()
        return
    sources = locate_sources(writer.reader)
    if not swap.weights or swap.weights.digest != shipped_weights.digest:
        swap.begin(shipped_weights.path)
    reindex_recordings(writer, sources, threads, report)


def reindex_recordings(
    writer: IndexWriter, sources: dict[int, AudioSource], threads: int, report: Report
) -> None:
    """Embed `sources` with the model of the pending `ModelSwap`, and commit the swap.

    Raises:
        IndexAccessError: If a recording cannot be read. The swap then stays pending.
    """
    swap = ModelSwap(writer)
    assert swap.weights
    model = SearchModel(swap.weights, threads).load_networks()
    pending_ids = swap.find_pending_recordings()
    records = {
        recording_id: SegmentedRecording(
            sources[recording_id][0], create_fixed_segmenter(sources[recording_id], segments)
        )
        for shard in writer.reader.open_shards()
        for recording_id, segments in shard.iterate_recordings()
        if recording_id in pending_ids
    }
    ids_by_path = {record.recording.path: recording_id for recording_id, record in records.items()}

    def handle_failure(error: InputError) -> None:
        if type(error) is not CorruptAudioError:  # already reported when it was first indexed
            report.record_failure(error)
        if isinstance(error, InterruptedAudioError):
            del ids_by_path[error.path]

    def embed_recordings() -> Iterator[tuple[int, SegmentSpool]]:
        embedding_report = Report(on_failure=handle_failure, show_progress=report.show_progress)
        for embedded in EmbedStage().process_records(
            model, [*records.values()], embedding_report, threads
        ):
            if embedded.recording.path in ids_by_path and embedded.segments.frame_count:
                yield ids_by_path[embedded.recording.path], embedded.segments
                report.record_success(embedded.duration_s)

    swap.add_recordings(embed_recordings(), model.quantizer)
    if pending_count := len(swap.find_pending_recordings()):
        raise IndexAccessError(
            f"{writer.reader.directory}: keeps its old model, because {pending_count} of its "
            "recordings could not be read; restore or remove them, then rerun the command"
        )
    swap.commit()
