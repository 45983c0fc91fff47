"""Scores the gate on real regressions and harmless commits, beside ``asv continuous``.

    python -m benchmarks.regressions CLONES CASES

CLONES holds a clone of each project, under the repository's name. CASES holds cases.json,
harmless.json and the workloads that they name. Each project's workloads run as one asv suite.
"""

import argparse
import ast
import json
import statistics
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.asv_peer import asv_continuous
from benchmarks.gate.load import busy_machine
from benchmarks.gate.projects import git, run_nightbench
from benchmarks.targets import Target, show_targets
from nightbench.figures import Table
from nightbench.render.terminal import show, show_table

_SUITE = "speed_suite"


@dataclass(frozen=True)
class Score:
    """What one tool made of one pair of commits."""

    is_harmless: bool
    failed: bool
    seconds: float
    caught: bool = False
    lost_to_selection: bool = False
    cause_first: bool = False
    detail: str = ""


def make_repository(
    root: Path, clone: Path, case: dict[str, Any], cases: Path, as_functions: bool = False
) -> None:
    """Put the two commits on the branches main and change, each with the suite and settings."""
    workload = case.get("workload") or case["workloads"][0]
    source = (cases / workload.partition(":")[0]).read_text()
    names = [node.name for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    timed = "".join(f"\n\ndef time_{name}():\n    {name}()\n" for name in names)
    files = {
        f"{_SUITE}/__init__.py": "",
        f"{_SUITE}/workloads.py": source + timed,
        "nightbench.toml": f'[benchmarks.suite]\nasv = "{_SUITE}"\n',
    }
    if as_functions:
        files["nightbench.toml"] = "".join(
            f'[benchmarks.time_{name}]\nfunction = "{_SUITE}.workloads:{name}"\n' for name in names
        )
    root.mkdir()
    git(root, "init", "--initial-branch=main")
    objects = clone / ".git" / "objects" if (clone / ".git").exists() else clone / "objects"
    (root / ".git/objects/info/alternates").write_text(f"{objects.resolve()}\n")
    commits = (case["fast"], case["slow"]) if "fast" in case else (case["base"], case["head"])
    for branch, commit in zip(("main", "change"), commits, strict=True):
        git(root, "checkout", "-B", branch)
        git(root, "read-tree", "--reset", "-u", commit)
        # asv would fetch the submodules, which no workload needs.
        git(
            root, "rm", "--cached", "--force", "--ignore-unmatch", ".gitmodules", *_submodules(root)
        )
        (root / _SUITE).mkdir(exist_ok=True)
        for name, text in files.items():
            (root / name).write_text(text)
        git(root, "add", "--force", *files)
        git(root, "commit", "--message", commit)


def _submodules(root: Path) -> list[str]:
    entries = git(root, "ls-files", "--stage").splitlines()
    return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]


def score_gate(root: Path, case: dict[str, Any]) -> Score:
    done = run_nightbench(root, "gate", "--base", "main", "--json")
    if "workload" not in case:
        verdicts = [result["verdict"] for result in done.results]
        detail = f"{verdicts.count('unaffected')} of {len(verdicts)} unaffected"
        return Score(True, done.exit_code != 0, done.seconds, detail=detail)
    results = [result for result in done.results if result["benchmark"].endswith(_timed(case))]
    slower = next((result for result in results if result["verdict"] == "slower"), {})
    changed = (slower.get("explanation") or {}).get("changed") or []
    detail = f"{slower['ratio']:.2f}" if slower else "not slower"
    if changed:
        detail += " in {function} ({file}), {share:.0%}".format(**changed[0])
    return Score(
        is_harmless=False,
        failed=done.exit_code != 0,
        seconds=done.seconds,
        caught=bool(slower) and done.exit_code == 1,
        lost_to_selection=any(result["verdict"] == "unaffected" for result in results),
        cause_first=bool(changed) and _is_cause(changed[0], case),
        detail=detail,
    )


def score_asv(root: Path, case: dict[str, Any]) -> Score:
    done = asv_continuous(root, root / _SUITE, "main", "change", Path(f"{root}.asv"))
    caught = "workload" in case and any(name.endswith(_timed(case)) for name in done.slower)
    return Score("workload" not in case, bool(done.slower), done.seconds, caught)


def _timed(case: dict[str, Any]) -> str:
    return f"time_{case['workload'].partition(':')[2]}"


def _is_cause(cost: dict[str, Any], case: dict[str, Any]) -> bool:
    """An edit outside any function is known by its file alone."""
    if not case["functions"]:
        return (cost["file"], cost["function"]) == (case["file"], "<module>")
    return cost["function"] in case["functions"] and cost["share"] > 0


def _summary(tool: str, scores: list[Score]) -> dict[str, Any]:
    slow = [score for score in scores if not score.is_harmless]
    harmless = [score for score in scores if score.is_harmless]
    explains = tool == "nightbench"
    return {
        "tool": tool,
        "pairs": len(slow),
        "caught": sum(score.caught for score in slow),
        "lost to selection": sum(score.lost_to_selection for score in slow) if explains else None,
        "cause first": sum(score.cause_first for score in slow) if explains else None,
        "harmless": len(harmless),
        "harmless failed": sum(score.failed for score in harmless),
        "seconds a pair": statistics.median(score.seconds for score in slow or harmless),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of some cases' ids")
    parser.add_argument("--quiet-machine", action="store_true", help="start no busy processes")
    parser.add_argument("--no-asv", action="store_true")
    parser.add_argument(
        "--as-functions",
        action="store_true",
        help="give the gate plain functions, for which garbage collection stays on",
    )
    options = parser.parse_args()
    cases = [
        case
        for name in ("cases.json", "harmless.json")
        for case in json.loads((options.cases / name).read_text())
        if case["id"].startswith(tuple(options.only))
    ]
    tools = {"nightbench": score_gate} | ({} if options.no_asv else {"asv": score_asv})
    scores: dict[str, list[Score]] = {tool: [] for tool in tools}
    with nullcontext() if options.quiet_machine else busy_machine():
        for case in cases:
            with tempfile.TemporaryDirectory() as folder:
                root, clone = Path(folder) / "project", options.clones / Path(case["repo"]).name
                make_repository(root, clone, case, options.cases, options.as_functions)
                for tool, score_with in tools.items():
                    scores[tool].append(score := score_with(root, case))
                    is_right = not score.failed if score.is_harmless else score.caught
                    cause = ", cause first" * score.cause_first
                    verdict = f"{'right' if is_right else 'WRONG'}{cause}"
                    show(f"{case['id']}, {tool}: {verdict}, {score.seconds:.1f} s. {score.detail}")
    summaries = [_summary(tool, found) for tool, found in scores.items()]
    show_table(Table.from_records("Real regressions and harmless commits", summaries))
    ours = summaries[0]
    show_targets(
        [
            Target("regressions missed", ours["pairs"] - ours["caught"], at_most=0),
            Target("lost to selection", ours["lost to selection"], at_most=0),
            Target("cause not first", ours["pairs"] - ours["cause first"], at_most=1),
            Target("harmless commits failed", ours["harmless failed"], at_most=0),
            Target("seconds a pair, median", ours["seconds a pair"], at_most=10),
        ]
    )


if __name__ == "__main__":
    main()
