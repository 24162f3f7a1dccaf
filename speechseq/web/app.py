"""Assemble the FastAPI application: API routes, static files and JSON error responses."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from speechseq import __version__
from speechseq.errors import InputError, OptionError, SpeechseqError
from speechseq.index.judgments import TermExistsError, UnknownTermError
from speechseq.progress import escape_unprintable
from speechseq.web.index_workers import IndexWorkers
from speechseq.web.routes import create_api_router
from speechseq.web.security import AccessPolicy, SecurityMiddleware

STATIC_DIRECTORY = Path(__file__).parent / "static"
STATUS_CODES = [
    (UnknownTermError, 404),
    (TermExistsError, 409),
    (InputError, 422),
    (OptionError, 422),
]


def create_app(
    workers: IndexWorkers, access_policy: AccessPolicy, temporary_directory: Path
) -> FastAPI:
    """Create the application. `temporary_directory` is an empty one for uploads and exports."""
    app = FastAPI(
        title="speechseq",
        version=__version__,
        docs_url=None,  # these two pages load their scripts from the network
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(SecurityMiddleware, access=access_policy)
    for error_type in (RequestValidationError, SpeechseqError, OSError, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_error)
    app.include_router(create_api_router(workers, temporary_directory))
    mimetypes.add_type("text/javascript", ".js")  # Windows may have it as plain text
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))

    @app.get("/", include_in_schema=False)
    def get_page() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    return app


def _handle_error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"][1:])) or first_error["loc"][0]
        error = OptionError(f"{location}: {first_error['msg'].removeprefix('Value error, ')}")
    status_code = next(
        (code for error_type, code in STATUS_CODES if isinstance(error, error_type)), 503
    )
    return JSONResponse({"detail": escape_unprintable(error)}, status_code)
