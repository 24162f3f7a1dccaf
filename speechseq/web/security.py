"""Host, origin and token checks, body size limits and security headers for every connection."""

import hmac
import re
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from speechseq.errors import OptionError
from speechseq.web.schemas import MAX_UPLOAD_BYTES

TOKEN_PATTERN = re.compile(r"[A-Za-z0-9._~-]{16,256}")  # needs no escaping in a URL or cookie


def generate_token() -> str:
    return secrets.token_urlsafe(24)


@dataclass(frozen=True)
class AccessPolicy:
    """The server's bind address, its access token, and the host names that it accepts."""

    host: str = "127.0.0.1"
    token: str = field(default_factory=generate_token, repr=False)
    allowed_hosts: frozenset[str] = frozenset()

    @classmethod
    def from_options(
        cls, host: str, token: str | None = None, allowed_hosts: Sequence[str] = ()
    ) -> AccessPolicy:
        """Validate the options. `token` defaults to a random one, even on loopback.

        Other local users can connect to loopback too.
        """
        if not (host := host.strip("[]").lower()):
            raise OptionError("--host must be an address such as 127.0.0.1, got an empty string")
        if token is not None and not TOKEN_PATTERN.fullmatch(token):
            raise OptionError("token must have from 16 to 256 letters, digits or any of . _ ~ -")
        if invalid_names := [
            name for name in allowed_hosts if not re.fullmatch(r"[\w.-]+", name, re.ASCII)
        ]:
            raise OptionError(
                f"--allow-host must be a name without scheme or port, got {invalid_names[0]!r}"
            )
        token = token or generate_token()
        if _is_loopback(host) and not allowed_hosts:
            return cls(host, token)
        host_names = frozenset(
            name.lower() for name in (host, socket.gethostname(), *allowed_hosts)
        )
        return cls(host, token, host_names)

    def is_allowed_host(self, name: str) -> bool:
        """Check a Host header against DNS rebinding, which affects names but not IP addresses."""
        return (
            _is_loopback(name)
            or name in self.allowed_hosts
            or bool(self.allowed_hosts and _parse_ip_address(name))
        )

    @property
    def page_key(self) -> str:
        """A credential for the page's static files only. It does not reveal the token."""
        return hmac.new(self.token.encode(), b"page", "sha256").hexdigest()

    def is_valid_token(self, credential: str | None) -> bool:
        return secrets.compare_digest(ascii(credential), ascii(self.token))

    def is_valid_page_key(self, credential: str | None) -> bool:
        return secrets.compare_digest(ascii(credential), ascii(self.page_key))

    def format_url(self, port: int) -> str:
        address = _parse_ip_address(self.host)
        host = socket.gethostname() if address and address.is_unspecified else self.host
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/?token={self.token}"


def _parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _parse_ip_address(host)) else host == "localhost"


MAX_JSON_BYTES = 250_000
HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", re.ASCII)
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # keeps audio out of the browser's cache
}


@dataclass
class SecurityMiddleware:
    """ASGI middleware that enforces `access` and adds `SECURITY_HEADERS` to each response."""

    app: ASGIApp
    access: AccessPolicy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match scope["type"]:
            case "lifespan":  # startup and shutdown events, which have no client
                await self.app(scope, receive, send)
            case "http":
                await self._handle_http(scope, receive, send)
            case "websocket":
                is_rejected = self._intercept_request(HTTPConnection(scope)) is not None
                app = WebSocketClose(WS_1008_POLICY_VIOLATION) if is_rejected else self.app
                await app(scope, receive, send)
            case other:
                raise ValueError(f"unsupported ASGI connection type {other!r}")

    async def _handle_http(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        limit = MAX_UPLOAD_BYTES if scope["path"] == "/api/clips" else MAX_JSON_BYTES
        app = self._intercept_request(HTTPConnection(scope)) or RequestBodyLimitMiddleware(
            self.app, limit
        )
        return await app(scope, receive, send_with_headers)

    def _intercept_request(self, request: HTTPConnection) -> Response | None:
        """Return an error or a login redirect, or None if the request may proceed."""
        headers, method, path = request.headers, request.scope.get("method"), request.scope["path"]
        is_page = (method, path) == ("GET", "/")

        def make_error_response(status: int, detail: str) -> Response:
            if is_page:
                return PlainTextResponse(f"speechseq: {detail}.", status)
            return JSONResponse({"detail": detail}, status)

        host = HOST_PATTERN.fullmatch(headers.get("host", "").lower())
        if not host or not self.access.is_allowed_host(host[1] or host[2]):
            return make_error_response(
                403, "the Host header is not an allowed host name; see --allow-host"
            )
        is_navigation = is_page and headers.get("sec-fetch-dest") == "document"
        if headers.get("origin") not in (None, f"http://{host[0]}", f"https://{host[0]}") or (
            headers.get("sec-fetch-site") not in (None, "none", "same-origin") and not is_navigation
        ):
            return make_error_response(403, "cross-site requests are not allowed")
        cookie_name = f"speechseq-{host[3] or 'default'}"  # cookies are shared across ports
        if is_page and self.access.is_valid_token(request.query_params.get("token")):
            return self._log_in(cookie_name, is_browser="text/html" in headers.get("accept", ""))
        credentials = (
            request.cookies.get(cookie_name),
            headers.get("authorization", "").split(" ")[-1],
        )
        is_static = is_page or (method == "GET" and path.startswith("/static/"))
        if any(map(self.access.is_valid_token, credentials)) or (
            is_static and self.access.is_valid_page_key(request.cookies.get(cookie_name))
        ):
            return None
        response = make_error_response(
            401, "open the address that the server printed, with its token"
        )
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def _log_in(self, cookie_name: str, *, is_browser: bool) -> Response:
        """Redirect a request that has the token in its query, and set a cookie.

        A browser sends a cookie to every port of the host, including other users' servers. So its
        cookie authorizes only static files, and the page reads the token from the URL fragment.
        """
        token = self.access.token
        location, value = (f"/#token={token}", self.access.page_key) if is_browser else ("/", token)
        response = RedirectResponse(location, 303)
        response.set_cookie(cookie_name, value, httponly=True, samesite="lax")
        return response
