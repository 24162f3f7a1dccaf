"""Run the application with uvicorn until it is interrupted."""

import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from speechseq.errors import SpeechseqError
from speechseq.web.app import create_app
from speechseq.web.index_workers import IndexWorkers
from speechseq.web.security import AccessPolicy
from speechseq.web.services.audio import start_decoders


def run_server(
    index_directory: Path, access: AccessPolicy, port: int, announce: Callable[[str, Path], None]
) -> None:
    """Serve the index on `port`, or on a free port if it is 0.

    After warm-up, `announce` is called with the page's URL and the path of a file that redirects to
    it.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that uploads are deleted
    with (
        suppress(KeyboardInterrupt),
        TemporaryDirectory(prefix="speechseq-", ignore_cleanup_errors=True) as temporary_directory,
        closing(IndexWorkers(index_directory)) as workers,
        _open_listener(access.host, port) as listener,
    ):
        workers.warm_up()
        start_decoders()
        config = uvicorn.Config(
            create_app(workers, access, Path(temporary_directory)),
            log_level="warning",
            access_log=False,  # it would log the token
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=3,
        )
        url = access.format_url(listener.getsockname()[1])
        announce(url, _write_redirect_file(Path(temporary_directory), url))
        uvicorn.Server(config).run([listener])


def _write_redirect_file(private_directory: Path, address: str) -> Path:
    """Write a page that opens `address`. On a command line, other users could read its token."""
    path, url = private_directory / "open.html", escape(address)
    path.touch(0o600)
    path.write_text(
        f'<!doctype html><meta http-equiv="refresh" content="0; url={url}">'
        f'<a href="{url}">Open speechseq</a>',
        encoding="utf-8",
    )
    return path


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise SpeechseqError(
            f"cannot listen on port {port} of {host}: {cause}; try another --port or --host"
        ) from error
    # Without TCP_NODELAY, a response body waits 40 ms for the delayed ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
