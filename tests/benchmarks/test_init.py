import json
import re
from pathlib import Path

import pytest
import yaml

from nightbench.settings.loading import Settings, load_settings
from tests.support.running import nightbench


def test_the_file_changes_nothing_until_it_is_edited_and_every_example_is_valid():
    nightbench("init")
    assert load_settings().model_dump() == Settings().model_dump()

    file = Path("nightbench.toml")
    file.write_text(re.sub(r"^# (?=\[|\w+ = )", "", file.read_text(), flags=re.MULTILINE))
    settings = load_settings()
    assert list(settings.benchmarks) == ["compress", "tokenize", "suite", "existing"]
    assert settings.dataproc.bucket == "my-bucket"


def test_an_existing_file_is_replaced_only_on_demand(tmp_path):
    file = tmp_path / "nightbench.toml"
    file.write_text("# mine")
    assert "--force" in nightbench("init", tmp_path, expect=2).stderr
    assert file.read_text() == "# mine"
    nightbench("init", file, "--force")
    assert "[benchmarks." in file.read_text()


def test_in_a_project_only_its_own_benchmarks_run():
    Path("Cargo.toml").touch()
    nightbench("init")
    assert (load_settings().schedule.workloads, load_settings().benchmarks) == (["custom"], {})


def test_suites_are_found_and_get_the_projects_interpreter():
    files = {
        "perf/asv.conf.json": '{\n // "benchmark_dir": "benchmarks",\n "benchmark_dir": "a b"}',
        "perf/a b/sorting.py": "def time_sort(): pass",
        "tests/bench/test_a.py": "def test_a(benchmark): pass",
        "tests/bench/deep/test_b.py": "def test_b(\n    data,\n    benchmark,\n): pass",
        "tests/test_other.py": "def test_c(benchmark_data, my_benchmark): pass",
        "tests/speed.py": "def test_d(benchmark: Fixture): pass",
        "venv/pyvenv.cfg": "",
        "venv/bin/python": "",
        "venv/lib/test_theirs.py": "def test_e(benchmark): pass",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert 'asv = "perf/a b"' in nightbench("init").stdout
    tables = load_settings().benchmarks
    assert {name: each.suite_path for name, each in tables.items()} == {
        "asv": "perf/a b",
        "pytest": "tests/bench",
        "pytest_2": "tests/speed.py",
    }
    assert {each.python for each in tables.values()} == {"venv/bin/python"}


def test_a_project_is_told_of_the_gate():
    Path("Cargo.toml").touch()
    said = nightbench("init").stdout
    assert "Add a [benchmarks.NAME] table" in said
    assert "`nightbench gate`" in said


def workflow_step(root, name):
    workflow = yaml.safe_load((root / ".github/workflows" / name).read_text())
    (job,) = workflow["jobs"].values()
    return workflow, job["steps"][-1]


def test_a_subfolders_workflows_go_to_the_root_and_its_settings_are_kept(project):
    project.git("switch", "--create", "trunk")
    project.commit("Start", {"libs/my lib/nightbench.toml": "# mine"})
    arguments = ["init", "libs/my lib", "--github", "--action", "lab/nightbench@v1"]
    nightbench(*arguments)
    workflow, step = workflow_step(project.root, "nightbench-libs-my-lib.yml")
    assert workflow[True]["push"]["branches"] == ["trunk"]  # YAML reads `on` as true.
    assert step["with"]["working-directory"] == "libs/my lib"
    _, commenting = workflow_step(project.root, "nightbench-libs-my-lib-comment.yml")
    assert commenting["uses"] == "lab/nightbench/deploy/comment@v1"
    assert commenting["with"]["name"] == step["with"]["name"]

    assert "--force" in nightbench(*arguments, expect=2).stderr
    nightbench(*arguments, "--force")
    assert Path("libs/my lib/nightbench.toml").read_text() == "# mine"


@pytest.mark.parametrize(
    ("url", "repository"),
    [
        ("https://github.com/lab/nightbench.git", "lab/nightbench"),
        ("ssh://git@github.com/lab/fork", "lab/fork"),
        ("https://notgithub.com/lab/nightbench", "YOUR_ORGANIZATION/nightbench"),
    ],
)
def test_the_action_is_the_commit_that_was_installed(
    project, tmp_path, monkeypatch, url, repository
):
    record = tmp_path / "nightbench-1.dist-info/direct_url.json"
    record.parent.mkdir()
    record.write_text(json.dumps({"url": url, "vcs_info": {"commit_id": "abc123"}}))
    monkeypatch.syspath_prepend(tmp_path)
    said = nightbench("init", "--github").stdout
    assert workflow_step(project.root, "nightbench.yml")[1]["uses"] == f"{repository}@abc123"
    assert ("replace YOUR_ORGANIZATION" in said) == ("notgithub" in url)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--github"], "git init"),
        (["--github", "--action", "nightbench"], "OWNER/REPOSITORY@REF"),
        (["--github", "other.toml"], "named nightbench.toml"),
    ],
)
def test_nothing_is_written_when_the_workflows_cannot_be(arguments, message):
    assert message in nightbench("init", *arguments, expect=2).stderr
    assert not list(Path().iterdir())
