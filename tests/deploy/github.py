"""A stand-in for GitHub: its REST API for comments, and a runner for workflows and actions."""

import json
import os
import re
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import yaml

from tests.support.services import REPOSITORY

ACTION = "lab/nightbench"
API = "/repos/lab/project"
RUN_URL = "https://github.example/lab/project/actions/runs/42"


class Api(BaseHTTPRequestHandler):
    """Lists pull requests, and lists, creates and updates the comments of number 7."""

    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        lists = {
            f"{API}/issues/7/comments": self.server.comments,
            f"{API}/pulls": [
                p for p in self.server.pulls if p["head"]["label"] == query.get("head")
            ],
        }
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        if self.admits(address.path in lists, ["read", "write"]):
            self.answer(200, lists[address.path][(page - 1) * size : page * size])

    def do_POST(self):
        if self.admits(self.path == f"{API}/issues/7/comments", ["write"]):
            self.server.comments.append({"id": 1000, "user": {"type": "Bot"}})
            self.write(self.server.comments[-1], 201)

    def do_PATCH(self):
        paths = {f"{API}/issues/comments/{c['id']}": c for c in self.server.comments}
        if self.admits(self.path in paths, ["write"]):
            self.write(paths[self.path], 200)

    def admits(self, exists, tokens):
        is_allowed = self.headers["Authorization"].removeprefix("Bearer ") in tokens
        if not (exists and is_allowed):
            self.answer(404 if is_allowed else 403, {"message": "No"})
        return exists and is_allowed

    def write(self, comment, status):
        comment["body"] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        self.answer(422 if len(comment["body"]) > 65536 else status, comment)

    def answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


class GitHub(HTTPServer):
    """Serves the API, and keeps the artifacts and caches of one repository."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Api)
        self.folder, self.address = folder, f"http://127.0.0.1:{self.server_port}"
        self.comments, self.pulls, self.artifacts, self.caches = [], [], {}, {}
        self.has_tool_cached = True
        """If true, the tests' own environment stands for the cached installation."""

    def open_pull_request(self, owner, commit):
        """Return the payload of the ``workflow_run`` event that follows its run."""
        source = {"id": hash(owner), "owner": {"login": owner}}
        head = {"label": f"{owner}:topic", "sha": commit, "repo": source}
        self.pulls.append({"number": 7, "head": head})
        return {
            **{"id": 42, "event": "pull_request", "conclusion": "failure", "html_url": RUN_URL},
            **{"head_repository": source, "head_branch": "topic", "head_sha": commit},
        }


class Job:
    """Runs a workflow's one job on a clean machine. Others' actions are the methods here."""

    def __init__(self, github, project, workflow, event_name, event, ref=None):
        self.github, self.project, self.ref = github, project, ref
        machine = github.folder / "machine"
        shutil.rmtree(machine, ignore_errors=True)
        self.workspace, self.temp = machine / "work", machine / "temp"
        self.workspace.mkdir(parents=True)
        self.temp.mkdir()
        (machine / "event.json").write_text(json.dumps(event))
        self.summary = machine / "summary.md"
        self.token = workflow["permissions"].get("pull-requests", "read")
        self.context = {
            "github": {
                **{"event": event, "token": self.token, "run_id": "42"},
                **{"repository": "lab/project", "server_url": "https://github.example"},
            },
            "runner": {"temp": str(self.temp)},
        }
        self.variables = {k: v for k, v in os.environ.items() if k != "NIGHTBENCH_HOME"} | {
            "GITHUB_API_URL": github.address,
            "GITHUB_BASE_REF": "main" if event_name == "pull_request" else "",
            "GITHUB_EVENT_NAME": event_name,
            "GITHUB_EVENT_PATH": str(machine / "event.json"),
            "GITHUB_OUTPUT": str(machine / "output"),
            "GITHUB_REPOSITORY": "lab/project",
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "RUNNER_TEMP": str(self.temp),
        }
        (job,) = workflow["jobs"].values()
        assert _evaluate(job.get("if", "True"), self.context)
        self.failed_steps = []
        self.run_steps(job["steps"], {})

    def run_steps(self, steps, inputs):
        context = self.context | {"inputs": inputs, "steps": {}}
        for step in steps:
            condition = step.get("if", "True").removeprefix("${{").removesuffix("}}")
            if self.failed_steps and "cancelled()" not in condition:
                continue
            if not _evaluate(condition, context):
                continue
            step = _fill(step, context)
            outputs = self.use(step) if "uses" in step else self.run(step)
            if outputs is False and not step.get("continue-on-error"):
                self.failed_steps.append(step.get("name") or step["uses"])
            outcome = "failure" if outputs is False else "success"
            context["steps"][step.get("id")] = {"outputs": outputs or {}, "outcome": outcome}

    def run(self, step):
        output = Path(self.variables["GITHUB_OUTPUT"])
        output.write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace / step.get("working-directory", "."),
            env=self.variables | step.get("env", {}),
        )
        lines = output.read_text().splitlines()
        return done.returncode == 0 and dict(line.split("=", 1) for line in lines)

    def use(self, step):
        name, given = step["uses"].partition("@")[0], step.get("with", {})
        if name.startswith("actions/"):
            return getattr(self, re.sub("[/-]", "_", name.removeprefix("actions/")))(given)
        folder = REPOSITORY / name.removeprefix(ACTION).lstrip("/")
        action = yaml.safe_load((folder / "action.yml").read_text())
        defaults = {key: declared["default"] for key, declared in action["inputs"].items()}
        assert given.keys() <= defaults.keys()
        self.variables["GITHUB_ACTION_PATH"] = str(folder)
        return self.run_steps(action["runs"]["steps"], defaults | given)

    def checkout(self, given):
        for arguments in [
            ["init"],
            ["remote", "add", "origin", self.project.root.as_uri()],
            ["fetch", "--depth=1", "origin", self.ref],
            ["checkout", "--detach", "FETCH_HEAD"],
        ]:
            self.project.git("-C", self.workspace, *arguments)

    def setup_python(self, given):
        return {"python-path": sys.executable}

    def cache_restore(self, given):
        path = Path(given["path"])
        if path.name == "tool" and self.github.has_tool_cached:
            path.parent.mkdir()
            path.symlink_to(sys.prefix)
            return {"cache-hit": "true"}
        for key, saved in reversed(self.github.caches.items()):
            if key.startswith(given.get("restore-keys", given["key"])):
                shutil.copytree(saved, path, symlinks=True)
                return {"cache-hit": str(key == given["key"]).lower(), "cache-matched-key": key}
        return {}

    def cache_save(self, given):
        assert given["key"] not in self.github.caches
        saved = self.github.folder / "caches" / given["key"]
        self.github.caches[given["key"]] = shutil.copytree(given["path"], saved, symlinks=True)

    def upload_artifact(self, given):
        files = Path(given["path"]).glob("*")
        self.github.artifacts[given["name"]] = {file.name: file.read_bytes() for file in files}

    def download_artifact(self, given):
        names = [
            n for n in self.github.artifacts if fnmatch(n, given.get("name") or given["pattern"])
        ]
        for name in names:
            folder = Path(given["path"], name if len(names) > 1 else "")
            folder.mkdir(parents=True)
            for file, content in self.github.artifacts[name].items():
                (folder / file).write_bytes(content)
        return {} if names or "pattern" in given else False


def _fill(value, context):
    if isinstance(value, dict):
        return {key: _fill(item, context) for key, item in value.items()}
    if isinstance(value, str):
        return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(_evaluate(found[1], context)), value)
    return value


def _evaluate(expression, context):
    def look_up(found):
        value = context
        for key in found[0].split("."):
            value = (value or {}).get(key, "")
        return repr(value)

    python = expression.replace("!cancelled()", "True").replace("&&", "and")
    return eval(re.sub(r"\b(github|runner|inputs|steps)(\.[\w-]+)+", look_up, python).strip())
