"""Where the page and the alerts lead: to Dagster, to the repository's host, and to the report."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import read_versioned_json
from nightbench.history.provenance import origin_of
from nightbench.history.records import IMPORT_JOB, Run
from nightbench.runtime.git import web_address
from nightbench.settings.tables import ReportSettings

_UI_FORMAT_VERSION = 1
_HASH = re.compile(r"[0-9a-f]{7,64}")


@dataclass(frozen=True)
class Links:
    settings: ReportSettings
    repository: str = ""

    @classmethod
    def find(cls, home: Path, settings: ReportSettings) -> Self:
        if settings.dagster_url == ReportSettings().dagster_url and (port := _ui_port(home)):
            settings = settings.model_copy(update={"dagster_url": f"http://127.0.0.1:{port}"})
        repository = settings.repository_url
        return cls(settings, web_address(_origin()) if repository is None else repository)

    def run(self, dagster_run_id: str | None) -> str | None:
        return self.settings.run_url(dagster_run_id)

    def commit(self, run: Run) -> str | None:
        return self.commits(None, run.commit, run)

    def commits(self, before: str | None, after: str | None, run: Run | None = None) -> str | None:
        """Return the page of a range of commits, or of the one that is known.

        ``run`` measured them. Without one, they are taken to be the project's own.
        """
        commits = list(dict.fromkeys(filter(None, (before, after))))
        root = (self._repository_of(run) if run else self.repository).rstrip("/")
        if not (root and commits and all(map(_HASH.fullmatch, commits))):
            return None
        if "//bitbucket.org/" in root:
            if len(commits) == 1:
                return f"{root}/commits/{commits[0]}"
            return f"{root}/branches/compare/{quote(f'{after}{chr(13)}{before}')}"
        # GitHub's form, which GitLab, Gitea and Forgejo take too.
        return f"{root}/{'commit' if len(commits) == 1 else 'compare'}/{'...'.join(commits)}"

    def _repository_of(self, run: Run) -> str:
        if self.settings.repository_url == "":
            return ""
        if run.repository:
            return web_address(run.repository)
        # An import that git did not find in the checkout may come from any project.
        if run.job == IMPORT_JOB and not run.commit_depth:
            return self.settings.repository_url or ""
        return self.repository


def remember_ui(home: Path, port: int) -> None:
    """Later pages and alerts link to the Dagster UI on this port, whichever process writes them."""
    write_json(_ui_file(home), {"format_version": _UI_FORMAT_VERSION, "port": port})


def _ui_file(home: Path) -> Path:
    return home / "ui.json"


def _ui_port(home: Path) -> int | None:
    # A damaged note of the port is no reason to go without a report.
    with suppress(InputError, OSError):
        note = read_versioned_json(_ui_file(home), _UI_FORMAT_VERSION)
        port = note.get("port") if isinstance(note, dict) else None
        return port if isinstance(port, int) else None
    return None


def _origin() -> str:
    return origin_of(Path(os.environ.get("NIGHTBENCH_CONFIG") or "nightbench.toml").parent)
