"""The GitHub workflows that ``nightbench init --github`` writes, from the templates here."""

import json
import os
import re
from importlib import metadata, resources
from pathlib import Path
from string import Template
from urllib.parse import unquote, urlsplit

from nightbench.errors import InputError
from nightbench.runtime.git import git_or_none
from nightbench.settings.loading import DEFAULT_FILE

UNKNOWN_REPOSITORY = "YOUR_ORGANIZATION/nightbench"
"""An ordinary GitHub account's name has no underscore, so this cannot run a stranger's code."""

_ADDRESS = re.compile(r"([\w-]+/[\w.-]+)@([\w./+-]+)", re.ASCII)
_ON_GITHUB = re.compile(r"(?:^|[/@])github\.com[:/]([\w-]+/[\w.-]+?)(?:\.git)?/?$")
_DISTRIBUTIONS = ("nightbench", "nightbench-core", "nightbench-gate")


class _Template(Template):
    delimiter = "%"  # GitHub's own expressions use the dollar sign.


def github_workflows(settings_file: Path, address: str) -> dict[Path, str]:
    """Return each workflow's path and text. ``address`` is the action's, as ``uses`` takes it."""
    action = _ADDRESS.fullmatch(address)
    if not action:
        raise InputError(
            f"{address!r} is not the address of an action",
            remedy="Write --action as OWNER/REPOSITORY@REF, where REF is a commit or a tag.",
        )
    if settings_file.name != DEFAULT_FILE.name:
        raise InputError(
            f"the action reads a file named {DEFAULT_FILE}",
            path=settings_file,
            remedy="Give `init` the project's folder.",
        )
    folder = settings_file.parent.resolve()
    root = next((path for path in [folder, *folder.parents] if (path / ".git").exists()), None)
    if root is None:
        raise InputError("this is in no git repository", path=folder, remedy="Run `git init`.")
    inside = os.path.relpath(folder, root)
    name = "-".join(["nightbench", *re.findall(r"\w+", inside)])
    values = {
        "name": name,
        "repository": action[1],
        "ref": action[2],
        "branch": json.dumps(_default_branch(root), ensure_ascii=False),
        "folder": json.dumps(inside, ensure_ascii=False),
    }
    templates = resources.files(__name__)
    return {
        root / ".github/workflows" / target: _Template(
            (templates / template).read_text("utf-8")
        ).substitute(values)
        for template, target in [
            ("gate.yml", f"{name}.yml"),
            ("comment.yml", f"{name}-comment.yml"),
        ]
    }


def installed_address() -> str:
    """Return the GitHub repository and the commit that this Nightbench was installed from."""
    records = (
        distribution.read_text("direct_url.json")
        for name in _DISTRIBUTIONS
        for distribution in metadata.distributions(name=name)
    )
    origin = json.loads(next(filter(None, records), "{}"))
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    clone = Path(unquote(urlsplit(url).path))
    if url.startswith("file:") and clone.is_dir():
        # A folder without a repository of its own may lie inside the user's.
        root = git_or_none(clone, "rev-parse", "--show-toplevel")
        if root and Path(root, "packaging/gate").is_dir():
            url = git_or_none(clone, "remote", "get-url", "origin") or ""
            commit = commit or git_or_none(clone, "rev-parse", "HEAD")
    repository = _ON_GITHUB.search(url)
    return f"{repository[1] if repository else UNKNOWN_REPOSITORY}@{commit or 'main'}"


def _default_branch(root: Path) -> str:
    if remote := git_or_none(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("origin/")
    usual = git_or_none(root, "branch", "--list", "--format=%(refname:short)", "main", "master")
    return (usual or git_or_none(root, "branch", "--show-current") or "main").split()[0]
