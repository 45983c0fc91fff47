"""The steps of deploy/github-actions.yml, on a shallow clone and against a stand-in for GitHub."""

import json
import os
import subprocess
import sys
import threading
from html import escape
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from markdown_it import MarkdownIt

from nightbench.render.github import keep_comment, main
from tests.support.comparisons import reporting

ROOT = Path(__file__).parents[2]
STEPS = yaml.safe_load((ROOT / "deploy/github-actions.yml").read_text())["jobs"]["gate"]["steps"]
HOSTILE = "<img src=x> | [a](b) `c` **d** @everyone $(touch hit)"
ISSUES = "/repos/lab/project/issues"


class Comments(BaseHTTPRequestHandler):
    """Lists, creates and updates an issue's comments, as GitHub's REST API documents."""

    def do_GET(self):
        address = urlsplit(self.path)
        asked = {name: int(values[0]) for name, values in parse_qs(address.query).items()}
        size, page = min(asked.get("per_page", 30), 100), asked.get("page", 1)
        more = len(self.server.comments) > page * size
        link = {"Link": f'<{address.path}?page={page + 1}>; rel="next"'} if more else {}
        if self.admits(address.path == f"{ISSUES}/7/comments"):
            self.answer(200, self.server.comments[(page - 1) * size : page * size], link)

    def do_POST(self):
        if self.admits(self.path == f"{ISSUES}/7/comments"):
            comment = {"id": len(self.server.comments) + 1, "user": {"type": "Bot"}}
            self.write(comment, 201)
            self.server.comments.append(comment)

    def do_PATCH(self):
        paths = {f"{ISSUES}/comments/{each['id']}": each for each in self.server.comments}
        if self.admits(self.path in paths):
            self.write(paths[self.path], 200)

    def admits(self, exists):
        status = 401 if self.headers["Authorization"] != "Bearer token" else 0 if exists else 404
        if status:
            self.answer(status, {"message": "No"})
        return not status

    def write(self, comment, status):
        comment["body"] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        self.answer(422 if len(comment["body"]) > 65536 else status, comment)

    def answer(self, status, content, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def github(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Comments) as server:
        server.comments, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        (tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
        monkeypatch.setenv("GITHUB_API_URL", server.address)
        monkeypatch.setenv("GITHUB_REPOSITORY", "lab/project")
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
        yield server
        server.shutdown()


def run_step(name, folder, **variables):
    (step,) = [each for each in STEPS if each.get("name", "").startswith(name)]
    assert step.get("env", {}).keys() <= variables.keys()
    environment = {name: each for name, each in os.environ.items() if name != "NIGHTBENCH_HOME"}
    script = ["bash", "-e", "-c", step["run"]]
    return subprocess.run(script, cwd=folder, env=environment | variables).returncode


@pytest.fixture
def runner(project, tmp_path, monkeypatch):
    """Checks a ref out as actions/checkout does, on a runner that has Nightbench."""
    (tmp_path / "temp").mkdir()
    (tmp_path / "temp/nightbench").symlink_to(sys.prefix)
    monkeypatch.setenv("RUNNER_TEMP", str(tmp_path / "temp"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    settings = reporting("cat cost").replace("demo", json.dumps(HOSTILE))
    project.commit("Start", {"nightbench.toml": settings, "cost": "1"})

    def check_out(ref):
        clone = tmp_path / "clone"
        project.git("init", clone)
        project.git("-C", clone, "remote", "add", "origin", project.root.as_uri())
        project.git("-C", clone, "fetch", "--depth=1", "origin", ref)
        project.git("-C", clone, "checkout", "--detach", "FETCH_HEAD")
        return clone

    return check_out


@pytest.mark.slow
def test_a_slow_pull_request_fails_and_gets_one_comment(project, runner, github, tmp_path):
    project.git("switch", "--create", "topic")
    project.commit(HOSTILE, {"cost": "2"})
    project.git("switch", "--detach", "main")
    project.git("merge", "--no-ff", "--no-edit", "topic")
    project.git("update-ref", "refs/pull/7/merge", "HEAD")
    clone = runner("refs/pull/7/merge")
    event = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_BASE_REF": "main", "BEFORE": "f" * 40}

    assert run_step("Compare", clone, **event) == 1
    for _ in range(2):
        assert run_step("Comment", clone, GITHUB_TOKEN="token") == 0

    (comment,) = github.comments
    assert (tmp_path / "summary.md").read_text().strip() in comment["body"]
    page = MarkdownIt().enable("table").render(comment["body"])
    assert f"<td>{escape(HOSTILE)}.work</td>" in page
    assert not any(tag in page for tag in ("<img", "<a ", "<code"))
    assert not list(tmp_path.rglob("hit"))


@pytest.mark.slow
def test_a_push_is_compared_with_what_was_there_before(project, runner):
    before = project.git("rev-parse", "HEAD")
    project.commit("Slow", {"cost": "2"})
    project.commit("Harmless")
    assert run_step("Compare", runner("main"), GITHUB_EVENT_NAME="push", BEFORE=before) == 1


def test_the_comment_is_found_among_many_and_fits(github):
    keep = [github.address, "lab/project", 7, "token"]
    keep_comment(*keep, "first")
    (own,) = github.comments
    quoting = [
        {"id": 2 + each, "user": {"type": "User"}, "body": own["body"]} for each in range(150)
    ]
    github.comments[:0] = quoting
    keep_comment(*keep, "| row |\n" * 10_000)
    assert len(github.comments) == 151
    assert own["body"].endswith("| row |\n\nThe rest is in the job's summary.\n")


def test_a_refused_comment_is_a_warning_and_a_lost_verdict_is_said(github, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_TOKEN", "read-only")
    main(Path("absent.md"))
    assert capsys.readouterr().out.startswith("::warning::The comment was not written: 401")
    monkeypatch.setenv("GITHUB_TOKEN", "token")
    main(Path("absent.md"))
    assert "gave no verdict" in github.comments[0]["body"]


@pytest.mark.drill
def test_the_light_installation_runs_the_gate(project, runner, tmp_path):
    (tmp_path / "temp/nightbench").unlink()
    commit = project.git("-C", ROOT, "rev-parse", "HEAD")
    source = {"NIGHTBENCH_REPOSITORY": ROOT.as_uri(), "NIGHTBENCH_COMMIT": commit}
    assert run_step("Install", tmp_path, **source) == 0
    project.commit("Slow", {"cost": "2"})
    assert run_step("Compare", runner("main"), GITHUB_EVENT_NAME="push", BEFORE="0" * 40) == 1
    assert "The gate failed" in (tmp_path / "summary.md").read_text()
