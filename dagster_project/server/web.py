"""Dagster's UI and the report, as one app behind the login."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

# Dagster has no public way to make the argument of its app.
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import WorkspaceFileTarget
from dagster_webserver import cli as defaults
from dagster_webserver.app import create_app_from_workspace_process_context
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dagster_project.server.login import Login
from nightbench.render.addresses import REPORT_PATH, login_token
from nightbench.render.report.page import report_page

# The report shows benchmarks' text and charts. In a sandbox its scripts have an origin of their
# own, so they can neither read the UI nor send it a request that the login accepts.
_REPORT_HEADERS = {
    "Content-Security-Policy": "sandbox allow-scripts allow-popups allow-popups-to-escape-sandbox",
    "Cache-Control": "no-store",
}
# Dagster never breaks a long path, which then pushes every row of metadata out of its column.
_STYLE = b"<style>[class*=MetadataEntriesTable] td:last-child {overflow-wrap: anywhere}</style>"


@contextmanager
def web_app(workspace: Path, home: Path, public_url: str) -> Iterator[ASGIApp]:
    def report(request: Request) -> Response:
        if not report_page(home).exists():
            return PlainTextResponse("There is no report yet. The first run writes it.", 404)
        return HTMLResponse(report_page(home).read_bytes(), headers=_REPORT_HEADERS)

    with dg.DagsterInstance.get() as instance:
        instance.optimize_for_webserver(
            defaults.DEFAULT_DB_STATEMENT_TIMEOUT,
            defaults.DEFAULT_POOL_RECYCLE,
            defaults.DEFAULT_POOL_MAX_OVERFLOW,
        )
        target = WorkspaceFileTarget(paths=[str(workspace)])
        with WorkspaceProcessContext(instance, target, version=dg.__version__) as context:
            app = create_app_from_workspace_process_context(context)
            app.routes.insert(0, Route(REPORT_PATH, report))
            yield Login(_with_style(app), login_token(home), public_url)


def _with_style(app: ASGIApp) -> ASGIApp:
    """Return the app with our style sheet in each of Dagster's pages."""

    async def styled(scope: Scope, receive: Receive, send: Send) -> None:
        is_page = False

        async def send_styled(message: Message) -> None:
            nonlocal is_page
            if message["type"] == "http.response.start" and scope["path"] != REPORT_PATH:
                headers = MutableHeaders(scope=message)
                if is_page := headers.get("content-type", "").startswith("text/html"):
                    del headers["content-length"]
            elif is_page and "body" in message:
                message["body"] = message["body"].replace(b"</head>", _STYLE + b"</head>", 1)
            await send(message)

        await app(scope, receive, send_styled)

    return styled
