"""The login, as the owner's browser and other pages in it meet it."""

import re
import stat
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socket import create_connection
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlencode

import psutil
import pytest
import requests
from playwright.sync_api import expect

from tests.support.browser import open_tab
from tests.support.running import nightbench

MUTATION = """mutation { launchRun(executionParams: {selector: {jobName: "custom_benchmark",
  repositoryLocationName: "nightbench", repositoryName: "__repository__"}}) { __typename } }"""
IN_ADDRESS = "/graphql?" + urlencode({"query": MUTATION})
OPEN_SOCKET = """address => new Promise(resolve => {
  const socket = new WebSocket(address.replace("http", "ws") + "/graphql", "graphql-ws");
  socket.onopen = () => resolve("open");
  socket.onerror = () => resolve("refused");
})"""
POST = """([address, query]) => fetch(address + "/graphql", {
  method: "POST", mode: "no-cors", credentials: "include", body: JSON.stringify({query}),
  headers: {"Content-Type": "text/plain; application/json"},
}).then(answer => answer.status, () => "blocked")"""


@contextmanager
def serving(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>Another user's page")


def tunnel_to(port):
    """What ``ssh -L`` does."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(1)

    class Forward(BaseRequestHandler):
        def handle(self):
            with create_connection(("127.0.0.1", port)) as remote:
                threading.Thread(target=copy, args=(self.request, remote), daemon=True).start()
                copy(remote, self.request)

    return serving(ThreadingTCPServer(("127.0.0.1", 0), Forward))


def test_the_printed_address_logs_in_through_a_tunnel_and_leaves_no_token_behind(ui, browser):
    with tunnel_to(ui.port) as port, open_tab(browser) as tab:
        address, page = f"http://localhost:{port}", tab.page
        page.goto(f"{address}/?token={ui.token}")
        page.get_by_role("link", name="Jobs").click()
        page.get_by_role("link", name="nightly_benchmarks").wait_for()
        assert page.evaluate(OPEN_SOCKET, address) == "open"
        assert ui.token not in page.url + page.evaluate("document.cookie + document.referrer")
        (cookie,) = page.context.cookies()
        assert cookie["httpOnly"]
        assert ui.token not in cookie["value"]


def test_a_link_asks_for_the_token_and_then_leads_on(ui, browser):
    with open_tab(browser) as tab:
        page = tab.page
        assert page.goto(f"{ui.url}/report").status == 401
        assert page.evaluate(OPEN_SOCKET, ui.url) == "refused"
        assert page.evaluate(POST, [ui.url, "{ version }"]) == 401
        page.get_by_label("Token").fill("güessed")
        page.get_by_role("button", name="Log in").click()
        page.get_by_text("That token is wrong").wait_for()
        page.get_by_label("Token").fill(f"{ui.token} ")
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(f"{ui.url}/report")
        assert "search" in page.content()


def test_a_page_on_another_port_cannot_use_the_cookie(ui, page):
    before, statuses = ui.runs(), []
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), BlankPage)) as port:
        page.goto(f"http://127.0.0.1:{port}")
        load = """([tag, src]) => new Promise(done => document.body.append(
          Object.assign(document.createElement(tag), {src, onload: done, onerror: done})))"""
        page.evaluate(load, ["img", ui.url + IN_ADDRESS])
        page.evaluate(POST, [ui.url, MUTATION])
        assert page.evaluate(OPEN_SOCKET, ui.url) == "refused"
        for action in [
            lambda: page.evaluate(load, ["iframe", f"{ui.url}/runs"]),
            lambda: page.evaluate("address => { location = address }", ui.url + IN_ADDRESS),
        ]:
            with page.expect_response(re.compile(f":{ui.port}/")) as answer:
                action()
            statuses.append(answer.value.status)
    assert statuses == [403, 403]
    assert ui.runs() == before


def test_the_report_works_and_has_none_of_the_uis_powers(ui, page):
    before, errors = ui.runs(), []
    page.on("pageerror", errors.append)
    page.goto("/report")
    assert page.evaluate("origin") == "null"
    assert not errors
    # Its own policy forbids connections too. This is what is left if that were ever got round.
    report = ui.home / "report/index.html"
    written = report.read_bytes()
    try:
        report.write_text("<p>A report with no policy")
        page.reload()
        page.evaluate(POST, [ui.url, MUTATION])
        assert page.evaluate(OPEN_SOCKET, ui.url) == "refused"
    finally:
        report.write_bytes(written)
    assert ui.runs() == before


def test_the_report_links_to_a_run_of_the_command_line_which_is_listed_under_runs(ui, page):
    run_id = ui.runs()[-1]["runId"]
    page.goto("/report")
    page.locator(f'a[href="{ui.url}/runs/{run_id}"]').first.dispatch_event("click")
    page.wait_for_url(f"**/runs/{run_id}*")
    page.get_by_role("link", name="nightly_benchmarks").first.wait_for()
    page.goto("/runs?q[0]=job:nightly_benchmarks")
    expect(page.get_by_text(run_id[:8])).to_be_visible()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(ui, headers):
    def ask(headers):
        headers = {"Authorization": f"Bearer {ui.token}", **headers}
        return requests.post(f"{ui.url}/graphql", json={"query": "{ version }"}, headers=headers)

    assert (ask({}).status_code, ask(headers).status_code) == (200, 403)


def test_the_login_leads_to_no_other_site(ui):
    answer = requests.get(f"{ui.url}//other.example/?a=1&token={ui.token}", allow_redirects=False)
    assert answer.headers["location"] == "/other.example/?a=1"


def test_the_only_open_port_is_the_guarded_one_and_every_socket_is_private(regressed):
    ports, paths = set(), set()
    for process in regressed.mark.processes():
        with suppress(psutil.NoSuchProcess):
            connections = process.net_connections("inet")
            ports |= {found.laddr for found in connections if not found.raddr}
            paths |= {found.laddr for found in process.net_connections("unix") if found.laddr}
    assert ports == {("127.0.0.1", regressed.port)}
    assert len(paths) == 2  # The code server's, and its child's.
    assert {stat.S_IMODE(Path(path).parent.stat().st_mode) for path in paths} == {0o700}


def test_the_token_is_in_no_command_line_environment_or_file_but_its_own(regressed):
    ui = regressed
    for process in ui.mark.processes():
        with suppress(psutil.NoSuchProcess):
            assert ui.token not in str([process.cmdline(), process.environ()])
    files = [file for file in [ui.log, *ui.home.rglob("*")] if file.is_file()]
    holders = [file for file in files if ui.token.encode() in file.read_bytes()]
    assert holders == [ui.log, ui.home / "server/token"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in holders} == {0o600}
    assert ui.log.read_text().count(ui.token) == 1


def test_the_address_is_printed_again_and_a_taken_port_is_refused(ui, monkeypatch):
    assert "no UI has been served" in nightbench("ui", "--address", expect=2).stderr
    monkeypatch.setenv("NIGHTBENCH_HOME", str(ui.home))
    assert nightbench("ui", "--address").stdout == f"{ui.url}/?token={ui.token}\n"
    assert "--port" in nightbench("ui", "--port", ui.port, expect=2).stderr
