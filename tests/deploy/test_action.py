"""The workflows that ``init --github`` writes and their actions, against a stand-in for GitHub."""

import json
import os
import re
import subprocess
import sys
import threading
import time
import zipfile
from html import escape
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from nightbench.render.github import main
from tests.deploy.github import ACTION, RUN_URL, GitHub, Job
from tests.support.docs import code_blocks, shell
from tests.support.running import nightbench
from tests.support.services import REPOSITORY, require_program

HOSTILE = "<img src=x> | [a](b) `c` **d** @everyone #1 $(touch hit)"
COMMAND = """printf "name,value,unit\\nwork,$(cat cost),s\\n" > {results}"""
SETTINGS = f"[benchmarks.{json.dumps(HOSTILE)}]\ncommand = '''{COMMAND}'''\n"
GATE_PROJECT = (REPOSITORY / "packaging/gate/pyproject.toml").read_text()
LARGE = ["dagster", "pyarrow", "matplotlib", "scipy"]
NOT_INSTALLED = LARGE + [
    name
    for name in ["numpy", "pandas", "pymongo", "requests", "tenacity"]
    if f'"{name}>' not in GATE_PROJECT
]
PULL_REQUEST = {"pull_request": {"number": 7, "labels": []}}


@pytest.fixture
def github(tmp_path, monkeypatch):
    # The tests' environment stands for the action's, so hide what that one lacks.
    hiding = f"import sys; sys.modules.update(dict.fromkeys({NOT_INSTALLED}))"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with GitHub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def set_up(project, files):
    """Commit a project with what ``init`` writes. Return its two workflows."""
    project.write(files)
    nightbench("init", "--github", "--action", f"{ACTION}@v1")
    project.git("add", ".")
    project.commit("Start")
    folder = project.root / ".github/workflows"
    names = ["nightbench.yml", "nightbench-comment.yml"]
    return [yaml.safe_load((folder / name).read_text()) for name in names]


def merge_commit(project, files):
    """Make the commit that GitHub tests for a pull request. Return that pull request's head."""
    project.git("switch", "--detach", "main")
    head = project.commit(HOSTILE, files)
    project.git("switch", "--detach", "main")
    project.git("merge", "--no-ff", "--no-edit", head)
    project.git("update-ref", "refs/pull/7/merge", "HEAD")
    return head


def run_on_pull_request(github, project, workflow, event=PULL_REQUEST):
    return Job(github, project, workflow, "pull_request", event, "refs/pull/7/merge")


def shown(markdown):
    return MarkdownIt().enable("table").render(markdown)


@pytest.mark.slow
@pytest.mark.parametrize("owner", ["lab", "stranger"], ids=["branch", "fork"])
def test_a_slow_pull_request_fails_and_gets_one_comment(project, github, tmp_path, owner):
    gate, comment = set_up(project, {"nightbench.toml": SETTINGS, "cost": "1"})
    run = github.open_pull_request(owner, merge_commit(project, {"cost": "2"}))

    job = run_on_pull_request(github, project, gate)
    assert (job.token, job.failed_steps) == ("read", ["Run the gate"])
    assert (
        job.summary.read_text().strip()
        == github.artifacts["nightbench"]["summary.md"].decode().strip()
    )
    assert comment[True]["workflow_run"]["workflows"] == [gate["name"]]  # YAML reads `on` as true.
    for _ in range(2):
        job = Job(github, project, comment, "workflow_run", {"workflow_run": run})
        assert not job.failed_steps
        assert not list(job.workspace.iterdir())

    (written,) = github.comments
    page = shown(written["body"])
    assert f"{escape(HOSTILE)}.work" in page.replace("\u200b", "")
    assert not re.search(r"<img|@everyone|#1", page)
    assert set(re.findall('href="(.*?)"', page)) == {RUN_URL}
    assert "<pre><code" in page  # It holds the trailer that accepts the slowdown.
    assert not list(tmp_path.rglob("hit"))


@pytest.mark.slow
def test_a_push_is_compared_with_what_was_there_before(project, github):
    gate, _ = set_up(project, {"nightbench.toml": SETTINGS, "cost": "1"})
    before = project.git("rev-parse", "HEAD")
    project.commit("Slow", {"cost": "2"})
    project.commit("Harmless")
    job = Job(github, project, gate, "push", {"before": before}, "main")
    assert job.failed_steps == ["Run the gate"]
    assert "slower" in job.summary.read_text()


@pytest.mark.slow
def test_the_manuals_workflow_and_steps_run_the_gate(project, github):
    project.git("config", "user.name", "test")
    project.git("config", "user.email", "test@example.invalid")
    project.commit("Start", {"nightbench.toml": SETTINGS, "cost": "1"})
    shell(*code_blocks("ci.md", "sh"))
    gate = yaml.safe_load(project.git("show", "HEAD:.github/workflows/nightbench.yml"))
    (steps,) = code_blocks("ci.md", "yaml")
    gate["jobs"]["gate"]["steps"] = yaml.safe_load(steps.replace("OWNER/nightbench", ACTION))
    merge_commit(project, {"cost": "2"})
    job = run_on_pull_request(github, project, gate)
    assert "Run the gate" in job.failed_steps
    assert "slower" in job.summary.read_text()


@pytest.mark.drill
def test_shards_are_merged_and_the_label_accepts_a_slowdown(project, github):
    settings = f"{SETTINGS}[benchmarks.other]\ncommand = '''{COMMAND}'''\n"
    gate, _ = set_up(project, {"nightbench.toml": settings, "cost": "1"})
    merge_commit(project, {"cost": "2"})
    labelled = {"pull_request": {"number": 7, "labels": [{"name": "nightbench-accept"}]}}

    def run(**inputs):
        gate["jobs"]["gate"]["steps"][-1]["with"] = inputs
        return run_on_pull_request(github, project, gate, labelled)

    run(shard="1/2")
    assert run(merge="true").failed_steps == ["Run the gate"]
    run(shard="2/2")
    assert not run(merge="true").failed_steps
    assert b"other" in github.artifacts["nightbench"]["summary.md"]


@pytest.mark.slow
def test_benchmarks_get_the_projects_dependencies(project, github):
    wheel = "answer-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("answer.py", "")
        archive.writestr(
            "answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1\n"
        )
        archive.writestr("answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("answer-1.dist-info/RECORD", "")
    files = {
        "nightbench.toml": (
            '[benchmarks.work]\nfunction = "bench:work"\npython = ".venv/bin/python"\n'
            'setup = "python bench.py"\nthreshold = 5'
        ),
        "bench.py": "import answer\ndef work(): pass",
        "requirements-dev.txt": f"./{wheel}",
    }
    gate, _ = set_up(project, files)
    merge_commit(project, {"bench.py": "import answer\ndef work(): return None"})
    job = run_on_pull_request(github, project, gate)
    assert not job.failed_steps
    assert not project.git("-C", job.workspace, "status", "--porcelain")


@pytest.fixture
def post(github, monkeypatch):
    """Posts an artifact's files for a run of a fork's pull request, and returns the comments."""
    run = github.open_pull_request("stranger", "a" * 40)
    monkeypatch.setenv("GITHUB_API_URL", github.address)
    monkeypatch.setenv("GITHUB_REPOSITORY", "lab/project")
    monkeypatch.setenv("GITHUB_EVENT_PATH", "event.json")
    monkeypatch.setenv("GITHUB_TOKEN", "write")

    def post(files, **changes):
        Path("event.json").write_text(json.dumps({"workflow_run": run | changes}))
        Path("nightbench").mkdir(exist_ok=True)
        for name, text in files.items():
            Path("nightbench", name).write_text(text)
        main(Path("nightbench"))
        return [comment["body"] for comment in github.comments]

    return post


def test_a_forged_summary_keeps_its_layout_and_nothing_active(post):
    summary = f"""## Passed
@lab/team &#64;ann \\@bob #12 GH\\-12 other/repo#3 https://bad.example www.bad.example
[a](//bad.example) <a href="//bad.example">b</a> <img src=x> ![c]({RUN_URL}) [d] <!--

[d]: //bad.example
/approve
<details><summary>More</summary>

| a |
| --- |
| [flame graph]({RUN_URL}) |

</details>"""
    (body,) = post({"summary.md": summary})
    origin, _, page = shown(body).partition("<h2>")
    assert f"failed at {'a' * 40}" in origin
    assert set(re.findall('(?:href|src)="(.*?)"', page)) == {RUN_URL}
    assert not re.search(r"@\w|#\d|GH-\d|://|www\.|<img|<!--|\n/", page.replace(RUN_URL, ""))
    assert "<details><summary>More</summary>" in page
    assert f'<td><a href="{RUN_URL}">flame graph</a></td>' in page


@pytest.mark.parametrize(
    ("files", "changes"),
    [
        ({"pull-request": "8"}, {}),
        ({}, {"head_sha": "b" * 40}),
        ({}, {"head_repository": {"id": 0, "owner": {"login": "stranger"}}}),
        ({"pull-request": "7"}, {"head_repository": {"id": 0, "owner": {"login": "other"}}}),
    ],
)
def test_only_the_pull_request_that_was_tested_gets_a_comment(post, files, changes):
    assert post({"summary.md": "Passed", **files}, **changes) == []


def test_the_comment_is_found_among_many_and_fits(post, github):
    (first,) = post({"summary.md": "first"})
    github.comments[:0] = [{"id": n, "user": {"type": "User"}, "body": first} for n in range(150)]
    *quotes, own = post({"summary.md": "| @row |\n" * 10_000})
    assert quotes == [first] * 150
    assert own.endswith("row |\n\nThe rest is in the run's summary.\n")


def test_a_missing_or_linked_summary_is_no_verdict(post):
    assert "gave no verdict" in post({})[0]
    Path("nightbench/summary.md").symlink_to(Path("event.json").absolute())
    assert "gave no verdict" in post({})[0]


def test_a_refused_comment_names_the_permission(post, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "read")
    with pytest.raises(SystemExit, match=r"403.*pull-requests: write"):
        post({"summary.md": "Passed"})


def test_actionlint_accepts_the_workflows_and_the_actions_steps(project):
    gate, _ = set_up(project, {})
    assert {"labeled", "unlabeled"} <= set(gate[True]["pull_request"]["types"])
    # actionlint reads no action's steps, so they are given to it as those of a workflow.
    for name, file in {"gate": "action.yml", "comment": "deploy/comment/action.yml"}.items():
        action = yaml.safe_load((REPOSITORY / file).read_text())
        inputs = {key: {"type": "string"} for key in action["inputs"]}
        job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
        workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
        project.write({f".github/workflows/{name}.yml": yaml.safe_dump(workflow)})
    checked = subprocess.run([require_program("actionlint")], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


@pytest.mark.drill
@pytest.mark.parametrize("locked", [False, True])
def test_a_new_runner_installs_little_and_gates_a_package(project, github, locked):
    github.has_tool_cached = False
    work = "def work():\n    return sum(range({}))"
    files = {
        "pyproject.toml": (
            '[project]\nname = "demo"\nversion = "1"\ndependencies = ["six"]\n'
            '[dependency-groups]\ntest = ["pytest-benchmark"]\n'
            '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
        ),
        "src/demo/__init__.py": work.format(1000),
        "tests/test_demo.py": "import demo, six\ndef test_work(benchmark): benchmark(demo.work)",
    }
    project.write(files)
    if locked:
        subprocess.run([sys.executable, "-m", "uv", "lock"], check=True)
    gate, _ = set_up(project, {})
    merge_commit(project, {"src/demo/__init__.py": work.format(3000)})
    for cache in ("empty", "filled"):
        started = time.monotonic()
        job = run_on_pull_request(github, project, gate)
        print(f"With the cache {cache}, the job took {time.monotonic() - started:.0f} s")
        assert job.failed_steps == ["Run the gate"]
        assert "slower" in job.summary.read_text()
        assert "explanation.html" in github.artifacts["nightbench"]
        assert f"]({RUN_URL})" in job.summary.read_text()

    tool = job.temp / "nightbench/tool"
    files = [Path(folder, name) for folder, _, names in os.walk(tool) for name in names]
    megabytes = sum(file.lstat().st_size for file in files) / 10**6
    print(f"The installation takes {megabytes:.0f} MB")
    assert megabytes < 200
    assert not set(LARGE) & {file.parent.name for file in files}
