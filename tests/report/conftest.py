import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nightbench.render.alerts.webhook import URL_VARIABLE
from tests.support.browser import browser

__all__ = ["browser"]


class Webhook(ThreadingHTTPServer):
    """Takes messages as Slack does, after giving each of ``answers`` once."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/services/T0/B0/very-secret-path"
        self.answers = []
        self.payloads = []
        self.closing = threading.Event()

    @property
    def titles(self):
        return [payload["text"].splitlines()[0] for payload in self.payloads]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answers.pop(0) if self.server.answers else 200
        if answer == "hang":
            self.server.closing.wait()
        if answer in ("hang", "drop"):
            return
        if answer == 200:
            self.server.payloads.append(payload)
        self._answer(answer)

    def do_GET(self):
        self._answer(200)

    def _answer(self, status):
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def webhook(monkeypatch):
    with Webhook() as server:
        monkeypatch.setenv(URL_VARIABLE, server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()
