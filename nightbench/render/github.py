"""Keeps one comment on a GitHub pull request up to date, from the gate's artifact.

It runs in a ``workflow_run`` job, whose token can write, with nothing but the standard library.
The artifact comes from the pull request's code and is not trusted: GitHub's event says which pull
request may be written to, and the summary can neither mention people nor link anywhere.
"""

import json
import os
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from nightbench.formats.markdown import sanitize

_LONGEST_SUMMARY = 60_000  # GitHub refuses a comment of more than 65,536 characters.
_PAGE_SIZE = 100
_TIMEOUT_S = 30
_NO_VERDICT = "**The benchmark gate gave no verdict.** The run's log says why.\n"


def comment_on_run(run: dict[str, Any], artifact: Path) -> None:
    """Post the summary of a finished run. The artifact's folder is named after the gate."""
    number = _pull_request_of(run, claimed=_read(artifact / "pull-request").strip())
    if number is None:
        print("No open pull request is at this run's commit any more.")
        return
    summary = sanitize(_read(artifact / "summary.md") or _NO_VERDICT, allowed_url=run["html_url"])
    if len(summary) > _LONGEST_SUMMARY:
        summary = summary[:_LONGEST_SUMMARY].rpartition("\n")[0]
        summary += "\n\nThe rest is in the run's summary.\n"
    marker = f"<!-- {artifact.name} gate -->"
    # GitHub's own account of the run comes first, where the summary cannot hide it.
    outcome = "passed" if run["conclusion"] == "success" else "failed"
    origin = f"<sub>[This run]({run['html_url']}) {outcome} at {run['head_sha']}.</sub>"
    comment = {"body": f"{marker}\n{origin}\n\n{summary}"}
    for earlier in _list(f"issues/{number}/comments"):
        is_a_persons = (earlier.get("user") or {}).get("type") == "User"
        if (earlier.get("body") or "").startswith(marker) and not is_a_persons:
            _call("PATCH", f"issues/comments/{earlier['id']}", comment)
            return
    _call("POST", f"issues/{number}/comments", comment)


def _pull_request_of(run: dict[str, Any], claimed: str) -> int | None:
    """Find the open pull request whose head the run tested. A fork's event does not name it.

    One branch can have several, and the number that the artifact claims only chooses among those.
    """
    source = run["head_repository"]
    for pull in _list("pulls", head=f"{source['owner']['login']}:{run['head_branch']}"):
        head = pull["head"]
        is_tested = (
            head["sha"] == run["head_sha"] and (head["repo"] or {}).get("id") == source["id"]
        )
        if is_tested and claimed in ("", str(pull["number"])):
            return int(pull["number"])
    return None


def _read(file: Path) -> str:
    if file.is_symlink() or not file.is_file():
        return ""
    with file.open(encoding="utf-8", errors="replace") as opened:
        return opened.read(_LONGEST_SUMMARY + 1)


def _list(path: str, **query: str) -> Iterator[dict[str, Any]]:
    for page in count(1):
        items = _call("GET", f"{path}?{urlencode({**query, 'per_page': _PAGE_SIZE, 'page': page})}")
        yield from items
        if len(items) < _PAGE_SIZE:
            return


def _call(method: str, path: str, content: object = None) -> Any:
    request = Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}",
        data=None if content is None else json.dumps(content).encode(),
        headers={
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "X-GitHub-Api-Version": "2022-11-28",
        },
        method=method,
    )
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['GITHUB_TOKEN']}")
    with urlopen(request, timeout=_TIMEOUT_S) as response:
        return json.load(response)


def main(artifact: Path) -> None:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if "workflow_run" not in event:
        sys.exit("::error::This action needs a workflow_run event. See `nightbench init --github`.")
    try:
        comment_on_run(event["workflow_run"], artifact)
    except OSError as error:
        remedy = "The workflow needs the permission `pull-requests: write`."
        sys.exit(f"::error::The comment was not written: {error}. {remedy}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
