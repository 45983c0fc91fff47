"""The login around an app that does nothing, for callers that one browser cannot play."""

import os
import socket
import threading
import tomllib

import pytest
import requests
import uvicorn
from starlette.responses import PlainTextResponse

from dagster_project.server import login
from tests.support.docs import code_blocks
from tests.support.running import nightbench

TOKEN = "a-token"
PUBLIC = tomllib.loads(*code_blocks("deployment.md", "toml"))["report"]["dagster_url"]


@pytest.fixture(scope="module")
def url():
    app = login.Login(PlainTextResponse("Dagster"), TOKEN, f"{PUBLIC}/")
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def test_a_cookie_is_of_no_use_to_another_local_user(url, monkeypatch):
    """The browser hands it to whoever serves a page on another port."""
    cookies = requests.get(f"{url}/?token={TOKEN}", allow_redirects=False).cookies
    assert requests.get(url, cookies=cookies).text == "Dagster"
    monkeypatch.setattr(login, "_local_user", lambda scope: "54321")
    assert requests.get(url, cookies=cookies).status_code == 401


def test_the_user_behind_a_connection_is_known():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        scope = {"client": client.getsockname(), "server": listener.getsockname()}
        assert login._local_user(scope) == str(os.getuid())
        client.close()  # Linux then gives its row to root.
        assert login._local_user(scope) is None


@pytest.mark.parametrize("host", ["dagster.example.org", "127.0.0.1:3000"])
def test_a_proxy_may_keep_or_replace_the_host(url, host):
    proxied = {"Host": host, "X-Forwarded-Proto": "https", "Authorization": "Basic dTpw"}
    answer = requests.get(f"{url}/?token={TOKEN}", headers=proxied, allow_redirects=False)
    assert "; Secure" in answer.headers["set-cookie"]
    proxied["Cookie"] = answer.headers["set-cookie"].partition(";")[0]
    assert requests.post(url, headers=proxied | {"Origin": PUBLIC}).text == "Dagster"
    assert requests.post(url, headers=proxied | {"Origin": f"{PUBLIC}:8443"}).status_code == 403


@pytest.mark.parametrize("path", ["/graphql", "/graphql%0A", "/%67raphql"])
@pytest.mark.parametrize("name", ["query", "%71uery"])
def test_graphql_in_an_address_is_refused_even_from_the_address_bar(url, path, name):
    headers = {"Authorization": f"Bearer {TOKEN}", "Sec-Fetch-Site": "none"}
    assert requests.get(f"{url}{path}?{name}=mutation", headers=headers).status_code == 403


@pytest.mark.parametrize("credential", ["", "Bearer", "Bearer ", "Bearer a-toke", "Basic a-token"])
def test_a_wrong_credential_is_refused(url, credential):
    assert requests.get(url, headers={"Authorization": credential}).status_code == 401


@pytest.mark.parametrize("command", ["history list", "history decisions", "report"])
def test_no_command_leaves_the_home_showing_in_git(project, monkeypatch, command):
    monkeypatch.delenv("NIGHTBENCH_HOME")
    nightbench(*command.split())
    assert (project.root / ".nightbench").exists()
    assert project.git("status", "--porcelain") == ""
