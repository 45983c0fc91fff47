"""The login in front of Dagster's web server, where any request can run code.

Browsers do not separate cookies by port. A page that another user serves on this machine can make
the browser send our cookie, both to us and to that user. So the cookie counts only on requests
from our own pages, and only from the local user who logged in.
"""

import hmac
import socket
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_COOKIE_AGE_S = 30 * 86_400
_TCP_TABLE = Path("/proc/net/tcp")
_ESTABLISHED = "01"
_LOGIN_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Log in to Nightbench</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<body style="font: 16px/1.5 system-ui; max-width: 34em; margin: 15vh auto; padding: 1em">
<h1>Log in to Nightbench</h1>
<p>{problem}Open the address that <code>nightbench ui</code> printed, or paste its token here.
<code>nightbench ui --address</code> prints it again.</p>
<form><label>Token <input name="token" type="password" size="40" required autofocus></label>
<button>Log in</button></form>
"""


class Login:
    """An ASGI app that passes on only the requests of someone who has the token."""

    def __init__(self, app: ASGIApp, token: str, public_url: str = "") -> None:
        """``public_url`` is the address of a proxy in front, if there is one."""
        self._app, self._token = app, token
        self._public = urlsplit(public_url.lower())
        self._host_names = {*_LOOPBACK_NAMES, _without_port(self._public.netloc)} - {""}
        # One browser may be logged in to several servers on one machine.
        self._cookie_name = f"nightbench-{self._sign('name')[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unframed(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-frame-options", b"DENY")]
            await send(message)

        answer = self._answer(HTTPConnection(scope))
        if answer and scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await (answer or self._app)(scope, receive, send_unframed)

    def _answer(self, request: HTTPConnection) -> Response | None:
        """Return a refusal or the answer to a login. None lets the request pass."""
        if _without_port(request.headers.get("host", "").lower()) not in self._host_names:
            return _forbidden("Unknown host name. Behind a proxy, set report.dagster_url.")
        if not self._is_from_our_page(request) and not _is_link_followed(request):
            return _forbidden("Requests from other pages are refused.")
        if request.scope["path"].startswith("/graphql") and "query" in request.query_params:
            # Dagster would run a mutation for anyone who follows a link.
            return _forbidden("Send GraphQL in the body of a POST.")
        if "token" in request.query_params:
            return self._log_in(request)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() in ("bearer", "token") and _same(token, self._token):
            return None
        cookie = request.cookies.get(self._cookie_name)
        if cookie and _same(cookie, self._cookie_for(request)):
            return None
        return _login_page()

    def _is_from_our_page(self, request: HTTPConnection) -> bool:
        """True also if no page is behind the request: the address bar's, or a script's."""
        # The port is the browser's, which differs from ours at the end of an SSH tunnel.
        host = request.headers["host"].lower()
        ours = [f"http://{host}", f"https://{host}"]
        if self._public.hostname and _without_port(self._public.netloc) not in _LOOPBACK_NAMES:
            ours.append(f"{self._public.scheme}://{self._public.netloc}")
        site = request.headers.get("sec-fetch-site", "none")
        return site in ("same-origin", "none") and request.headers.get("origin", ours[0]) in ours

    def _log_in(self, request: HTTPConnection) -> Response:
        if not _same(request.query_params["token"].strip(), self._token):
            return _login_page("That token is wrong. ")
        # A path that began with two slashes would lead to another site.
        path = quote("/" + request.scope["path"].lstrip("/"))
        query = request.url.remove_query_params("token").query
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        response.set_cookie(
            self._cookie_name,
            self._cookie_for(request),
            max_age=_COOKIE_AGE_S,
            httponly=True,
            samesite="lax",  # Links in alerts come from other sites.
            secure=request.headers.get("x-forwarded-proto") == "https",
        )
        return response

    def _cookie_for(self, request: HTTPConnection) -> str:
        return self._sign(f"user {_local_user(request.scope)}")

    def _sign(self, text: str) -> str:
        return hmac.new(self._token.encode(), text.encode(), "sha256").hexdigest()


def _is_link_followed(request: HTTPConnection) -> bool:
    return (
        request.scope.get("method") == "GET"
        and request.headers.get("sec-fetch-dest") == "document"
        and "origin" not in request.headers
    )


def _local_user(scope: Scope) -> str | None:
    """Return the id of the user whose process sent the request, if Linux knows that process."""
    if not (_TCP_TABLE.exists() and scope["client"]):
        return None
    wanted = [_as_in_table(*scope["client"]), _as_in_table(*scope["server"]), _ESTABLISHED]
    with _TCP_TABLE.open() as table:
        return next((row[7] for row in map(str.split, table) if row[1:4] == wanted), None)


def _as_in_table(address: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdigit() else host


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _forbidden(reason: str) -> Response:
    return PlainTextResponse(reason, 403)


def _login_page(problem: str = "") -> Response:
    headers = {"Cache-Control": "no-store", "WWW-Authenticate": "Bearer"}
    return HTMLResponse(_LOGIN_PAGE.format(problem=problem), 401, headers)
