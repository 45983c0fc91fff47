"""Runs git."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from nightbench.errors import InputError, NightbenchError
from nightbench.redaction import redact

Configuration = Sequence[tuple[str, str]]

# Git sets these for its hooks. They would turn our commands on the user's own checkout.
_REDIRECTING_VARIABLES = {
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_WORK_TREE",
}
TRACKED_CHANGES = ("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=untracked")
"""Git's arguments to list the uncommitted changes to files that it tracks."""
_REMOTES = [
    re.compile(r"(?P<scheme>https?)://([^/]*@)?(?P<host>[\w.-]+(:\d+)?)/(?P<path>[\w./~%-]+)"),
    re.compile(r"(ssh|git)://([^/]*@)?(?P<host>[\w.-]+)(:\d+)?/(?P<path>[\w./~%-]+)"),
    re.compile(r"([\w.-]+@)?(?P<host>[\w-]+\.[\w.-]+):/?(?P<path>[\w.~%-][\w./~%-]*)"),
]


class GitError(NightbenchError):
    pass


def git(
    folder: Path,
    *arguments: str,
    configuration: Configuration = (),
    feed: str = "",
    timeout_s: float | None = None,
) -> str:
    """Return what a git command prints. With a time limit, ssh cannot ask for a password."""
    if shutil.which("git") is None:
        raise InputError("git is not installed", remedy="Install it, as with apt install git.")
    environment = git_environment(configuration)
    if (folder / "HEAD").is_file() and ".git" in folder.parts:
        # The store of a removed submodule still names its folder, which git would look for.
        environment |= {"GIT_DIR": str(folder), "GIT_WORK_TREE": str(folder)}
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=environment,
            input=os.fsencode(feed),
            capture_output=True,
            timeout=timeout_s,
            start_new_session=timeout_s is not None,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} took more than {timeout_s} s") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git says: {redact(said)}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def git_environment(configuration: Configuration = ()) -> dict[str, str]:
    environment = {
        name: value for name, value in os.environ.items() if name not in _REDIRECTING_VARIABLES
    }
    # In the environment, since an address or a header may hold a token.
    first = int(environment.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(configuration, first):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return environment | {
        "GIT_CONFIG_COUNT": str(first + len(configuration)),
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_LITERAL_PATHSPECS": "1",
        "GIT_TERMINAL_PROMPT": "0",
    }


def git_or_none(folder: Path, *arguments: str) -> str | None:
    try:
        return git(folder, *arguments)
    except GitError:
        return None


def web_address(remote: str) -> str:
    """Return the page of a git remote, without its user and password. Empty for a folder."""
    for pattern in _REMOTES:
        if match := pattern.fullmatch(remote):
            path = match["path"].rstrip("/").removesuffix(".git")
            return f"{match.groupdict().get('scheme', 'https')}://{match['host']}/{path}"
    return ""


def records(listed: str) -> list[str]:
    """Split the output of a command that was given ``-z``."""
    return [record for record in listed.split("\0") if record]
