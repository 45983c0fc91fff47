"""Keeps one comment on a GitHub pull request up to date: ``python -m ... SUMMARY``.

It is a workflow step of its own, so that the token is in no benchmark's environment.
"""

import json
import os
import sys
from itertools import count
from pathlib import Path

import requests

from nightbench.redaction import redact

_MARKER = "<!-- nightbench gate -->"
_LONGEST_BODY = 60_000  # GitHub refuses more than 65,536 characters.
_PAGE_SIZE = 100
_TIMEOUT_S = 30
_NO_VERDICT = "## Benchmark gate\n\n**The gate gave no verdict.** The job's log says why.\n"


def keep_comment(api: str, repository: str, number: int, token: str, markdown: str) -> None:
    if len(markdown) > _LONGEST_BODY:
        markdown = markdown[:_LONGEST_BODY].rpartition("\n")[0]
        markdown += "\n\nThe rest is in the job's summary.\n"
    issues = f"{api.rstrip('/')}/repos/{repository}/issues"
    comments, comment = f"{issues}/{number}/comments", {"body": f"{_MARKER}\n{markdown}"}
    with requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {token}"
        session.headers["Accept"] = "application/vnd.github+json"
        session.headers["X-GitHub-Api-Version"] = "2022-11-28"
        if earlier := _find_own(session, comments):
            sent = session.patch(f"{issues}/comments/{earlier}", json=comment, timeout=_TIMEOUT_S)
        else:
            sent = session.post(comments, json=comment, timeout=_TIMEOUT_S)
        sent.raise_for_status()


def _find_own(session: requests.Session, comments: str) -> int | None:
    for page in count(1):
        asked = {"per_page": _PAGE_SIZE, "page": page}
        answer = session.get(comments, params=asked, timeout=_TIMEOUT_S)
        answer.raise_for_status()
        for comment in answer.json():
            is_persons = (comment.get("user") or {}).get("type") == "User"
            if (comment.get("body") or "").startswith(_MARKER) and not is_persons:
                return int(comment["id"])
        if "next" not in answer.links:
            break
    return None


def main(summary: Path) -> None:
    """A comment that cannot be written must not change the check's colour."""
    try:
        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        keep_comment(
            os.environ["GITHUB_API_URL"],
            os.environ["GITHUB_REPOSITORY"],
            event["pull_request"]["number"],
            os.environ["GITHUB_TOKEN"],
            summary.read_text(encoding="utf-8") if summary.exists() else _NO_VERDICT,
        )
    except (KeyError, OSError) as error:  # The errors of requests are OSErrors.
        reason = f"{error} is not set" if isinstance(error, KeyError) else redact(str(error))
        print(f"::warning::The comment was not written: {reason}. See the job's summary.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
