"""The routes of the JSON API. A route's docstring is its description in /openapi.json."""

import shutil
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from speechseq.api.index import Index
from speechseq.core.timing import Span
from speechseq.errors import OptionError
from speechseq.index.judgments import delete_term, rename_term
from speechseq.limits import MAX_CHANNELS
from speechseq.web import schemas
from speechseq.web.index_workers import IndexWorkers
from speechseq.web.schemas import ChannelNumber, Id, Seconds, Text
from speechseq.web.services import exports, judgments, recordings, transcripts
from speechseq.web.services.audio import MAX_CHUNK_S, AudioService, encode_wav, select_channels
from speechseq.web.services.search import run_search
from speechseq.web.services.uploads import UploadStore

BINARY_CONTENT: dict[str, Any] = {"content": {"application/octet-stream": {}}}


def create_api_router(workers: IndexWorkers, temporary_directory: Path) -> APIRouter:
    # An explicit route `name` fixes the operation ID in /openapi.json.
    router = APIRouter(prefix="/api", responses={"default": {"model": schemas.Problem}})
    uploads, metadata_worker = UploadStore(temporary_directory), workers.metadata_worker
    audio = AudioService(workers, uploads)

    @router.get("/index", name="summary")
    def get_summary() -> schemas.Summary:
        """Return the index's totals and the server's limits."""
        return metadata_worker(recordings.summarize_index)

    @router.get("/recordings")
    def list_recordings(
        named: Annotated[str, Query(max_length=200)] = "",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> schemas.Recordings:
        """List the recordings whose paths contain every word of `named`, sorted by path."""
        return metadata_worker(
            lambda index: recordings.list_recordings(index, named, offset, limit)
        )

    @router.get("/recordings/{recording}")
    def open_recording(recording: Id) -> schemas.OpenRecording:
        """Return a recording with the speech segments of each channel."""

        def describe_with_channels(index: Index) -> schemas.OpenRecording:
            entry = recordings.get_entry_by_id(index, recording)
            fields = recordings.describe_recording(index, entry).model_dump()
            return schemas.OpenRecording(
                **fields, channels=recordings.list_speech_segments(index, entry)
            )

        return workers.search_worker(describe_with_channels)  # this worker has the shards open

    @router.get("/recordings/{recording}/transcript", name="transcript")
    def get_transcript(
        recording: Id, start: Seconds = 0, end: Seconds = schemas.MAX_SECONDS
    ) -> list[schemas.Line]:
        """Return the transcript lines that overlap a span; none if there is no transcript."""
        entry = metadata_worker(lambda index: recordings.get_entry_by_id(index, recording))
        return transcripts.read_transcript_lines(workers.reader, entry, start, end)

    @router.get(
        "/sound/{source}", name="sound", response_class=Response, responses={200: BINARY_CONTENT}
    )
    def get_audio_chunk(
        source: Id,
        start: Seconds,
        end: Seconds,
        channel: Annotated[list[ChannelNumber] | None, Query(max_length=MAX_CHANNELS)] = None,
    ) -> Response:
        """Return a span of a recording or clip as peak-normalized 16 kHz WAV.

        The header `X-Peak` has the original peak amplitude.
        """
        if not 0 < end - start <= MAX_CHUNK_S:
            raise OptionError(
                f"end - start must be in (0, {MAX_CHUNK_S:.0f}] s, got {end - start:g}"
            )
        samples = audio.read_samples(audio.resolve_source(source), Span(start, end))
        content, peak = encode_wav(select_channels(samples, channel) if channel else samples)
        return Response(content, media_type="audio/wav", headers={"X-Peak": repr(peak)})

    @router.post("/clips", status_code=201, openapi_extra={"requestBody": BINARY_CONTENT})
    async def upload_clip(
        request: Request, name: Annotated[str, Query(min_length=1, max_length=255)] = "clip"
    ) -> schemas.Clip:
        """Upload the request body, an audio or video file, for use as a search example."""
        return await run_in_threadpool(
            audio.validate_upload, await uploads.save_upload(name, request.stream())
        )

    @router.post("/search", name="search")
    def search_index(body: schemas.Search) -> schemas.Hits:
        """Return the top hits, by descending score."""
        return run_search(workers, audio, temporary_directory, body)

    @router.get("/terms")
    def list_terms() -> list[schemas.Term]:
        """List the terms that have marks."""
        return judgments.summarize_terms(metadata_worker(Index.marks))

    @router.patch("/terms", status_code=204)
    def patch_term(body: schemas.TermRename) -> None:
        """Rename a term, or merge it into another. Of two marks on a span, the newer is kept."""
        metadata_worker(
            lambda index: rename_term(index.store, body.term, body.new_term, merge=body.merge)
        )

    @router.delete("/terms", status_code=204)
    def remove_term(term: Text) -> None:
        """Delete a term with all its marks."""
        metadata_worker(lambda index: delete_term(index.store, term))

    @router.get("/marks")
    def list_marks(term: Text) -> list[schemas.Place]:
        """List a term's marks, oldest first."""
        return metadata_worker(
            lambda index: judgments.serialize_judgments(index, index.marks(term))
        )

    @router.put("/marks", status_code=204)
    def put_mark(body: schemas.Marking) -> None:
        """Mark a span as right or wrong, replacing the term's earlier mark on that span."""
        metadata_worker(lambda index: judgments.save_judgment(index, body))

    @router.get("/export", name="export", response_class=Response, responses={200: BINARY_CONTENT})
    def export_marks(format: schemas.ExportFormat = "csv", term: Text | None = None) -> Response:
        """Download the spans that are marked right, for one term or for all."""
        file = exports.export_judgments(workers, audio, format, term, temporary_directory)
        return FileResponse(
            file, filename=file.name, background=BackgroundTask(shutil.rmtree, file.parent)
        )

    return router
