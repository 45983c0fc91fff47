"""The addresses on the server that ``nightbench ui`` runs: the report's, and the one to log in."""

import os
import secrets
from pathlib import Path

from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path, write_text
from nightbench.formats.text import read_text
from nightbench.render.report.links import Links
from nightbench.settings.tables import ReportSettings

REPORT_PATH = "/report"
_TOKEN_BYTES = 24


def report_url(home: Path, settings: ReportSettings) -> str | None:
    """Return where readers open the report, or None if it is neither published nor served."""
    if settings.url:
        return settings.url
    # A team's own Dagster web server has no such page.
    root = _ui_url(home, settings) if server_folder(home).exists() else ""
    return root + REPORT_PATH if root else None


def login_url(home: Path, settings: ReportSettings) -> str:
    """Return the address with the token. It is a secret, for the UI's owner alone."""
    if not server_folder(home).exists():
        remedy = "Start `nightbench ui`, or set NIGHTBENCH_HOME as the server has it."
        raise InputError("no UI has been served from this folder", path=home, remedy=remedy)
    root = _ui_url(home, settings) or _ui_url(home, ReportSettings())
    return f"{root}/?token={login_token(home)}"


def server_folder(home: Path) -> Path:
    return home / "server"


def make_server_folder(home: Path) -> Path:
    """Return the folder of the token and the sockets, which only its owner can enter."""
    folder = server_folder(home)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        remedy = "Run this as that user, or choose another NIGHTBENCH_HOME."
        raise InputError("this folder belongs to another user", path=folder, remedy=remedy)
    folder.chmod(0o700)
    write_text(folder / ".gitignore", "*\n")
    return folder


def login_token(home: Path) -> str:
    """Return the UI's token. It lasts until its file is deleted, so a restart logs nobody out."""
    file = make_server_folder(home) / "token"
    if file.exists() and (token := read_text(file).strip()):
        return token
    token = secrets.token_hex(_TOKEN_BYTES)
    with atomic_path(file) as temporary:
        temporary.touch(mode=0o600)
        temporary.write_text(f"{token}\n")
    return token


def _ui_url(home: Path, settings: ReportSettings) -> str:
    without_git = settings.model_copy(update={"repository_url": ""})
    return Links.find(home, without_git).settings.dagster_url.rstrip("/")
