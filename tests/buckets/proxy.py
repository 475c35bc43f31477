"""Stands on loopback before the S3 server, to count its requests, and to hold or refuse some."""

import http.client
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # As in "GET /models/a/1/READY".
        self.refused = None  # Requests that contain this text get a 403.
        self.held = {}

    def count(self, text):
        return sum(text in request for request in self.requests)

    @contextmanager
    def holding(self, text):
        """Requests that contain the text wait until the block ends."""
        released = threading.Event()
        self.held = self.held | {text: released}
        try:
            yield
        finally:
            released.set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy, request = self.server, f"{self.command} {self.path}"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append(request)
        for text, released in proxy.held.items():
            if text in request:
                released.wait(120)
        with suppress(ConnectionError):
            if proxy.refused is not None and proxy.refused in request:
                self.send_error(403)
                return
            with closing(http.client.HTTPConnection(proxy.upstream, timeout=60)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                reply = upstream.getresponse()
                content = reply.read()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            if not reply.getheader("Content-Length"):
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@contextmanager
def proxy_to(endpoint):
    with Proxy(endpoint) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
