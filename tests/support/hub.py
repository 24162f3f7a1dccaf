"""A loopback mock of the Hugging Face hub and of its Xet storage."""

import hashlib
import json
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REVISION = "1" * 40
XET_HASH = "2" * 64
XORB_HASH = "3" * 64


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.content` as every file, and announces the digest of `server.expected`."""

    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers))
        headers = {
            "X-Repo-Commit": REVISION,
            "ETag": f'"{hashlib.sha256(self.server.expected).hexdigest()}"',
            "Content-Length": len(self.server.content),
        }
        if self.server.use_xet:
            headers |= {"X-Xet-Hash": XET_HASH, "X-Xet-Refresh-Route": f"{self.server.url}/token"}
        self.send_reply(200, headers)

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        url, content = self.server.url, self.server.content
        size = struct.pack("<I", len(content))[:3]
        xorb = b"\0" + size + b"\0" + size + content  # one uncompressed chunk
        if "/resolve/" in self.path:
            self.send_reply(200, {}, content)
        elif self.path == "/token" or "/xet-read-token/" in self.path:
            access = {"casUrl": url, "accessToken": "storage-token", "exp": 2**32}
            names = "X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration"
            self.send_reply(200, dict(zip(names, access.values(), strict=True)), json.dumps(access))
        elif self.path.startswith("/v1/reconstructions/"):
            chunks = {"start": 0, "end": 1}
            source = {"url": f"{url}/xorb", "url_range": {"start": 0, "end": len(xorb) - 1}}
            reconstruction = {
                "offset_into_first_range": 0,
                "terms": [{"hash": XORB_HASH, "unpacked_length": len(content), "range": chunks}],
                "fetch_info": {XORB_HASH: [{"range": chunks, **source}]},
            }
            self.send_reply(200, {}, json.dumps(reconstruction))
        elif self.path == "/xorb":
            self.send_reply(206, {}, xorb)
        else:
            self.send_reply(404, {})

    do_POST = do_GET

    def send_reply(self, status, headers, body=b""):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_hub(content):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.content = server.expected = content
        server.requests, server.use_xet = [], True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
