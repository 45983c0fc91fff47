"""A bisection as blocks of a document, and as JSON."""

from dataclasses import replace

from nightbench.compare.bisect import Bisection, Probe
from nightbench.figures import Table
from nightbench.model import Result
from nightbench.redaction import redact
from nightbench.render.comparison import cause, change_text, result_json
from nightbench.render.document import Block, Bullets, Details, Document
from nightbench.render.explanation import explanation_blocks


def with_bisection(document: Document, bisection: Bisection) -> Document:
    """Return a comparison's document with the commits that were tried, and those that are slow."""
    rows = [
        {"commit": str(probe.commit), "taken as": _side(probe), "change": _change(probe.result)}
        for probe in bisection.probes
    ]
    tried = [Table.from_records(f"Bisecting {bisection.followed.label}", rows)] if rows else []
    blocks: list[Block] = [*tried]
    if len(bisection.suspects) > 1:
        blocks += [
            "The benchmark fails in between, so the first slow commit is one of:",
            Bullets([str(commit) for commit in bisection.suspects]),
        ]
    elif not bisection.is_confirmed:
        blocks.append(
            f"The search ended at {bisection.suspects[0]}, but it was not shown to be slower than "
            "its parent. The slowdown may have grown over several commits, or the machine may be "
            "too noisy."
        )
    for number, (commit, result) in enumerate(bisection.slow_commits):
        opening = "Another" if number or not bisection.is_confirmed else "The first"
        size = ", ".join(filter(None, [change_text(result), cause(result)]))
        blocks.append(f"{opening} slow commit is {commit}" + (f": {size}." if size else "."))
        if result.explanation and (profile := explanation_blocks(result.explanation)):
            blocks.append(Details(f"Profile of {commit.short}", profile))
    return replace(document, blocks=[*document.blocks, *blocks])


def bisection_json(bisection: Bisection) -> dict[str, object]:
    return {
        "first_slow_commit": bisection.suspects[0].id if bisection.is_confirmed else None,
        "suspects": [
            {"id": commit.id, "subject": redact(commit.subject)} for commit in bisection.suspects
        ],
        "from_parent": bisection.from_parent and result_json(bisection.from_parent),
        "tried": [
            {"commit": probe.commit.id, "taken_as": _side(probe)} for probe in bisection.probes
        ],
        "slow_commits": [
            {"id": commit.id, "subject": redact(commit.subject), "from_parent": result_json(result)}
            for commit, result in bisection.slow_commits
        ],
    }


def _change(result: Result | None) -> str:
    if result is None:
        return ""
    return "unaffected" if result.verdict == "unaffected" else change_text(result)


def _side(probe: Probe) -> str:
    if probe.result is None:
        return "skipped"
    return "slow" if probe.is_slow else "fast"
