"""Serves the stand-in over HTTP beside the Cloud Storage emulator, and injects faults."""

import json
import sys
import threading
from collections import defaultdict, deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import ThreadingMixIn
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pytest
from gcp_storage_emulator.server import create_server

from tests.support.dataproc.service import Service
from tests.support.dataproc.validation import ApiError, InvalidRequestError, find_method
from tests.support.services import free_port, require_service

BUCKET = "lab-bucket"


class StandIn(Service):
    def __init__(self, folder):
        super().__init__(folder)
        self.calls = []
        self.invalid = []
        self.faults = defaultdict(deque)
        """By method: functions that answer its next requests, in place of the service."""
        self.endpoint = None
        self._answering = threading.Lock()

    def settings(self, **more):
        """A [dataproc] table that leads here."""
        place = {"project": "lab-project", "zone": "us-central1-a", "bucket": BUCKET}
        return {**place, "endpoint": self.endpoint, "poll_interval": 0.02, **more}

    def fail(self, method, status, message="Try again", *, after_acting=False):
        """Refuse one request. ``after_acting`` is a request whose answer got lost."""

        def fault(act):
            if after_acting:
                act()
            raise ApiError(status, message)

        self.faults[method].append(fault)

    def answer(self, verb, url, body):
        query = dict(parse_qsl(url.query))
        try:
            with self._answering:
                method, place = find_method(verb, url.path, query, body)
                self.calls.append(method)

                def act():
                    return getattr(self, method.replace(".", "_"))(place, query, body)

                faults = self.faults[method]
                return 200, json.dumps(faults.popleft()(act) if faults else act())
        except ApiError as error:
            if isinstance(error, InvalidRequestError):
                self.invalid.append(str(error))
            return error.status, json.dumps(
                {"error": {"code": error.status, "message": str(error)}}
            )


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.stand_in.answer(
            self.command, urlsplit(self.path), json.loads(content or "{}")
        )
        with suppress(ConnectionError):  # Some tests kill the client.
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(answer.encode())

    do_POST = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


def _refuse_to_look(*arguments, **options):
    pytest.fail("something looked for Google credentials")


class _Server(HTTPServer):
    # With the default backlog of 5, parallel requests each wait a second for TCP to try again.
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # gcsfs hangs up on some requests.
            super().handle_error(request, client_address)


class _ThreadingServer(ThreadingMixIn, _Server):
    daemon_threads = True


@contextmanager
def storage_emulator(bucket):
    """Yield the address of an emulator of Cloud Storage that holds one empty bucket."""
    port = free_port()
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket=bucket)
    with mock.patch("http.server.HTTPServer", _Server):
        emulator.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        # It takes up to half a second to notice, which no test needs to wait for.
        threading.Thread(target=emulator.stop).start()


@contextmanager
def google_cloud(folder):
    """Within the block, this process and its children find Cloud Storage in the emulator."""
    require_service("the stand-in for Google Cloud")
    stand_in = StandIn(folder)
    with (
        storage_emulator(BUCKET) as storage,
        _ThreadingServer(("127.0.0.1", 0), _Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("STORAGE_EMULATOR_HOST", storage)
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        patch.setattr("google.auth.default", _refuse_to_look)
        server.stand_in = stand_in
        stand_in.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield stand_in
        finally:
            server.shutdown()
            stand_in.close()
