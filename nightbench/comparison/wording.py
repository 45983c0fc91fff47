"""A comparison as a table, sentences and JSON."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from nightbench.comparison.comparing import Comparison
from nightbench.comparison.contests import Difference
from nightbench.comparison.planning import CONFIDENCE
from nightbench.explanations import Explanation
from nightbench.figures import Table
from nightbench.formats.messages import failure_lines, first_few
from nightbench.formats.units import format_quantity
from nightbench.metrics import comparative
from nightbench.redaction import redact

FORMAT_VERSION = 1
_MOST_NAMED = 3
_INTERVAL = f"{CONFIDENCE:.0%} interval"
_HEADINGS = {"share": "share of the rise", "calls": "calls, A → B"}


def comparison_table(
    comparison: Comparison, verdict_of: Callable[[Difference], str] | None = None
) -> Table:
    return Table.from_records(
        f"A is {comparison.first}, B is {comparison.second}",
        (
            {
                "benchmark": each.name,
                "metric": each.measurement.metric,
                "A": format_quantity(each.medians[0], each.measurement.unit),
                "B": format_quantity(each.medians[1], each.measurement.unit),
                **ratio_cells(each, "B/A"),
                "method": each.method,
                "threshold": f"{each.threshold * 100:g}%",
                "verdict": (verdict_of or verdict_cell)(each),
            }
            for each in comparison.differences
        ),
    )


def verdict_cell(difference: Difference) -> str:
    each, word = difference.measurement, str(difference.verdict)
    if word in ("slower", "faster"):
        word = comparative(each.benchmark, each.metric, each.unit, worse=word == "slower")
    return word if difference.conclusive else f"{word}, inconclusive"


def remarks(comparison: Comparison) -> list[str]:
    """What a reader must know beside the table. A note that several series share is said once."""
    noted: dict[str, list[str]] = {}
    for difference in comparison.differences:
        for note in notes_of(difference):
            noted.setdefault(note, []).append(difference.name)
    return [
        *(f"{some_of(names)}: {note}" for note, names in noted.items()),
        *(f"Skipped {redact(each)}" for each in comparison.skipped),
        *(f"B's suite no longer has {each}." for each in comparison.removed),
        *map(redact, _failures(comparison)),
        *map(redact, comparison.cautions),
    ]


def _failures(comparison: Comparison) -> Iterator[str]:
    """One that both revisions share is said once, so that nobody looks for it in the change."""
    causes = {
        problem: (problem.benchmark, failure_lines(problem.message)[0])
        for problem in comparison.problems
    }
    at_first = {cause for problem, cause in causes.items() if not problem.at_second}
    at_second = {cause for problem, cause in causes.items() if problem.at_second}
    for problem, cause in causes.items():
        if cause not in at_first & at_second:
            yield f"Failed at {problem.commit}: {problem.message}"
        elif problem.at_second:
            yield f"Failed at both revisions: {problem.message}"


def notes_of(difference: Difference) -> list[str]:
    notes = [redact(note) for note in difference.notes]
    if difference.lower_is_better is None and difference.verdict == "slower":
        notes.append('Any change counts, until [metrics."PATTERN"] says which way is better.')
    if not difference.conclusive:
        more = "Raise --rounds" if difference.contest.rounds else "Raise budget_s"
        notes.append(f"A slowdown beyond the threshold is not ruled out. {more} to see more.")
    if difference.instruction_ratio is not None:
        notes.append(f"B executes {difference.instruction_ratio:.4f} times A's instructions.")
    return notes


def explanation_lines(comparison: Comparison) -> list[str]:
    """Not as tables, so that the verdicts stay the one table on the screen."""
    lines = []
    for difference in comparison.differences:
        if explanation := difference.explanation:
            lines.append(f"Why {difference.name} is slower:")
            for table in explanation.tables():
                lines.append(f"  {table.title}")
                lines += [f"    {line}" for line in _aligned(table)]
            lines += [f"  {explanation.note}", ""] if explanation.note else [""]
    return lines


def _aligned(table: Table) -> Iterator[str]:
    headings = [_HEADINGS.get(each, each) for each in table.columns]
    rows = [headings, *([str(cell or "") for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "   ".join(map(str.ljust, row, widths)).rstrip()


def explanations(differences: Sequence[Difference]) -> list[tuple[str, Explanation]]:
    """Those that name a function, each under its title."""
    found = ((each.name, each.explanation) for each in differences)
    return [(name, each) for name, each in found if each and each.where]


def some_of(names: Sequence[str]) -> str:
    return first_few(list(dict.fromkeys(names)), _MOST_NAMED)


def comparison_summary(comparison: Comparison) -> str:
    total = len(comparison.differences)
    if not total:
        return "Nothing could be compared."
    if comparison.slower:
        return f"B is slower in {len(comparison.slower)} of {total} series."
    faster = sum(each.verdict == "faster" for each in comparison.differences)
    found = f"B is faster in {faster} of {total} series." if faster else "No difference was shown."
    if comparison.open:
        found += f" The answer is inconclusive in {len(comparison.open)} of {total} series."
    if comparison.newly_skipped:
        found += f" Only B skips {some_of(comparison.newly_skipped)}."
    return found if comparison.passed else f"{found} But a benchmark failed at B."


def as_json(comparison: Comparison) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "a": asdict(comparison.first),
        "b": asdict(comparison.second),
        "confidence": CONFIDENCE,
        "passed": comparison.passed,
        "results": [difference_json(each) for each in comparison.differences],
        "failures": [
            {"commit": problem.commit.id, "message": redact(problem.message)}
            for problem in comparison.problems
        ],
        "skipped": [redact(each) for each in comparison.skipped],
        "removed": comparison.removed,
        "cautions": [redact(each) for each in comparison.cautions],
        "bisect": None,
    }


def difference_json(difference: Difference) -> dict[str, object]:
    low, ratio, high = difference.ratio or (None, None, None)
    explanation = difference.explanation
    return {
        "benchmark": difference.contest.benchmark.name,
        "series": difference.measurement.benchmark,
        **difference.measurement.model_dump(include={"metric", "unit", "parameters"}),
        "lower_is_better": difference.lower_is_better,
        "a": difference.medians[0],
        "b": difference.medians[1],
        "ratio": ratio,
        "low": low,
        "high": high,
        "rounds": len(difference.first),
        "threshold": difference.threshold,
        "verdict": difference.verdict,
        "conclusive": difference.conclusive,
        "method": difference.method,
        "instruction_ratio": difference.instruction_ratio,
        "notes": notes_of(difference),
        "explanation": explanation and explanation.as_json(),
    }


def ratio_cells(difference: Difference, heading: str) -> dict[str, str | int]:
    ratio = interval = ""
    if difference.ratio:
        low, estimate, high = difference.ratio
        ratio, interval = f"{estimate:.3f}", f"{low:.3f} to {high:.3f}"
    return {heading: ratio, _INTERVAL: interval, "rounds": len(difference.first)}
