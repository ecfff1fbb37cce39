"""A web server on loopback, whose links to images behave in every way that they can."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.inputs.images import png


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        port = self.server.server_port
        redirects = {
            "/moved": "/image",
            "/circle": "/circle",
            "/away": f"http://localhost:{port}/image",
        }
        self.send_response(
            302 if self.path in redirects else 404 if self.path == "/gone" else 200
        )
        if self.path in redirects:
            self.send_header("Location", redirects[self.path])
        self.end_headers()
        with suppress(OSError):
            self._write_body()

    def _write_body(self):
        if self.path == "/image":
            self.wfile.write(png(1))
        while self.path == "/endless":
            self.wfile.write(bytes(2**16))
        while self.path == "/trickle":
            self.wfile.write(b"a")
            time.sleep(0.05)

    def log_message(self, *_):
        pass


@contextmanager
def serving_images():
    """Gives its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
