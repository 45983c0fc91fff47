"""Interprets the keys that users add to a result file: which name the commit, and which the run."""

import re
from collections.abc import Mapping
from typing import Any

from nightbench.formats.rows import time_readings
from nightbench.formats.tables import Wanted
from nightbench.history.importers.results import ResultFile, Results

COMMIT_SPELLINGS = ["commit hash", "commit sha", "git hash", "git sha"]
COMMIT_TIME_SPELLINGS = [
    *("commit date", "committed", "committed at", "commit timestamp", "committer date"),
    *("git commit date", "git commit time"),
]
_COMMIT_KEYS = Wanted(
    {
        "commit": ["sha", "commit id", "git commit", *COMMIT_SPELLINGS],
        "commit_time": COMMIT_TIME_SPELLINGS,
    },
    required=(),
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_NAMES_THE_RUN = re.compile(
    r"\b(date|datetime|timestamp|commit(ted|ter|id|hash)?|sha|git hash)\b"
    r"|(?<!dataset )(?<!data )(?<!prompt )\bversions?\b"
    r"|\b(run|build|job) ?(id|number|num|no|name|url|attempt)$|^(run|build|job)$"
)


def names_the_run(key: str, value: str) -> bool:
    """True for a key whose value changes with every run or release, and so is no setting.

    Whole words decide: ``run_id`` and ``git_sha`` name the run, but ``runtime``, ``build_type``
    and ``shared_prefix_len`` do not. Where a word has both senses, the value decides:
    ``start_time=02:00`` against ``think_time=5``, and ``ci_run=81`` against ``dry_run=false``.
    """
    words = " ".join(_WORD.findall(key)).lower()
    last = words.rpartition(" ")[2]
    if last == "time" and not _NAMES_THE_RUN.search(words):
        return words == last or ":" in value or (len(value) > 5 and bool(time_readings(value)))
    is_numbered = last in ("run", "build", "job") and re.search(r"\d\d", value)
    return bool(is_numbered or _NAMES_THE_RUN.search(words))


def read_commit(file: ResultFile, fields: Mapping[str, Any], results: Results) -> list[str]:
    """Set the commit and its date, where the fields state them. Return the keys that do."""
    keys = [key for key, value in fields.items() if type(value) in (str, int, float) and value]
    found = {name: keys[places[0]] for name, places in _COMMIT_KEYS.candidates(keys).items()}
    if key := found.get("commit"):
        results.commit = str(fields[key])
    if key := found.get("commit_time"):
        results.commit_time = file.time(str(fields[key]), key)
    return list(found.values())
