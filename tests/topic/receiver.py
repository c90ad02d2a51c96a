"""A webhook receiver on loopback, which checks each request with the official libraries."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook

SECRET = "whsec_" + "c2VjcmV0" * 5


class Receiver:
    """`reply` is a function of the CloudEvent that gives a status and headers."""

    def __init__(self):
        self.requests, self.accepted, self.port = [], [], 0
        self.reply = lambda event: (204, {})
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/hook/private-path?token=private-token"

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                headers = dict(self.headers)
                receiver.requests.append((headers, body))
                Webhook(SECRET).verify(body, headers)
                event = from_http_event(HTTPMessage(headers, body))
                status, extra = receiver.reply(event)
                if status < 300:
                    receiver.accepted.append(event)
                with suppress(OSError):
                    self.send_response(status)
                    for name, value in extra.items():
                        self.send_header(name, value)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", self.port), Handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def numbers(self):
        return sorted(int(event.get_data()["id"]) for event in self.accepted)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False
