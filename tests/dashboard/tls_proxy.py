"""A reverse proxy that ends TLS on loopback, and forwards requests as nginx's usual set-up does."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.servers.certificates import Certificates


@contextmanager
def tls_proxy(upstream: str, folder: Path) -> Iterator[str]:
    """Gives its own host and port. The upstream sees its own address in the Host header."""

    class Forwarder(BaseHTTPRequestHandler):
        def forward(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            added = {"Host": upstream, "X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "https"}
            with closing(HTTPConnection(upstream)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers) | added)
                response = connection.getresponse()
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

        do_GET = do_POST = forward

    certificates, context = Certificates(folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificates.issue()
    context.load_cert_chain(certificates.certificate, certificates.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as server:
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        server.handle_error = lambda *_: None  # A browser drops its spare connections.
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
