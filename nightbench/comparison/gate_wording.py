"""The gate's verdict as a sentence, a table, Markdown and JSON."""

from functools import partial

from nightbench.comparison import wording
from nightbench.comparison.contests import Difference
from nightbench.comparison.gate import Gate
from nightbench.figures import Table
from nightbench.formats import markdown
from nightbench.formats.messages import count
from nightbench.metrics import comparative
from nightbench.model import OWN_WORKLOAD
from nightbench.redaction import redact
from nightbench.settings.benchmarks import PROCESS_METRICS

_COSTS = {*PROCESS_METRICS, "instructions", "allocated_memory", "gpu_memory"}
_MOST_ROWS = 200
_MOST_REMARKS = 50
_MOST_EXPLAINED = 5


def headline(gate: Gate) -> str:
    comparison = gate.comparison
    compared = count(len(comparison.differences), "series")
    if gate.verdict == "failed":
        causes = [wording.some_of([*map(_change, gate.refused)])] if gate.refused else []
        failed = [each.benchmark for each in comparison.problems if each.at_second]
        causes += [f"{wording.some_of(failed)} failed"] if failed else []
        return f"The gate failed: {'; '.join(causes)}."
    if comparison.open:
        names = wording.some_of([each.name for each in comparison.open])
        found = f"a slowdown of {names} is not ruled out"
    elif gate.unsteady:
        names = wording.some_of([each.benchmark for each in gate.unsteady])
        found = f"{names} could not be measured at the base, though it is not new"
    elif comparison.newly_skipped:
        found = f"this change makes {wording.some_of(comparison.newly_skipped)} skip"
    elif not comparison.differences:
        found = "nothing could be compared"
    elif comparison.slower:
        found = f"{count(len(comparison.slower), 'slowdown')} accepted, and no other in {compared}"
    else:
        found = f"no slowdown beyond the threshold in {compared}"
    if new := [each.benchmark for each in comparison.problems if not each.ran_before]:
        found += f"; no base for {wording.some_of(new)}"
    skipped = [each.partition(": ")[0] for each in comparison.skipped]
    if skipped := [name for name in skipped if name not in comparison.newly_skipped]:
        found += f"; skipped {wording.some_of(skipped)}"
    if comparison.removed:
        found += f"; the change removes {wording.some_of(comparison.removed)}"
    if gate.verdict == "passed":
        return f"The gate passed: {found}."
    return f"The gate is inconclusive{', which fails it' * gate.must_conclude}: {found}."


def gate_table(gate: Gate) -> Table:
    return wording.comparison_table(gate.comparison, partial(_verdict_cell, gate))


def gate_remarks(gate: Gate) -> list[str]:
    accepted = [
        redact(
            f"{each.name} is accepted ({acceptance.commit[:10] or 'muted'}): {acceptance.reason}"
        )
        for each in gate.comparison.slower
        if (acceptance := gate.acceptance_of(each))
    ]
    remarks = [*accepted, *wording.remarks(gate.comparison)]
    if _has_new_benchmark(gate):
        remarks.append(
            "If the base lacks a benchmark's own file, list that file under suite in the "
            "benchmark's table. Both revisions then run it."
        )
    if gate.refused:
        trailer = trailer_for(gate.refused[0], gate)
        remarks.append(f"If it is intended, end a commit's message with the line {trailer}")
    return remarks


def trailer_for(difference: Difference, gate: Gate) -> str:
    """To accept a cost must not accept a loss of quality too, nor the other way round."""
    own = difference.measurement
    compared = (each.measurement for each in gate.comparison.differences)
    metrics = {each.metric for each in compared if each.benchmark == own.benchmark}
    name = own.benchmark.removeprefix(f"{OWN_WORKLOAD}.")
    if len(metrics) > 1 and not metrics <= _COSTS:
        name += f":{own.metric}"
    return f"Nightbench-Accept: {name}: WHY"


def gate_markdown(gate: Gate) -> str:
    table = gate_table(gate)
    # What needs attention comes first, and survives any cut.
    order = [(each.verdict != "slower", each.conclusive) for each in gate.comparison.differences]
    rows = [table.rows[number] for number in sorted(range(len(order)), key=order.__getitem__)]
    blocks = ["## Benchmark gate", f"**{markdown.escape(headline(gate))}**"]
    blocks.append(markdown.escape(f"{table.title}."))
    if rows:
        blocks.append(markdown.table(table.columns, rows[:_MOST_ROWS]))
    if len(rows) > _MOST_ROWS:
        blocks.append(f"The other {len(rows) - _MOST_ROWS:,} series are in the job's log.")
    if remarks := gate_remarks(gate)[:_MOST_REMARKS]:
        blocks.append("\n".join(f"- {markdown.escape(each)}" for each in remarks))
    for each in gate.comparison.slower[:_MOST_EXPLAINED]:
        if each.explanation:
            blocks.append(f"### {markdown.escape(each.name)}")
            for part in each.explanation.tables():
                blocks += [markdown.escape(part.title), markdown.table(part.columns, part.rows)]
            blocks += [markdown.escape(each.explanation.note)] if each.explanation.note else []
    return "\n\n".join(blocks) + "\n"


def gate_json(gate: Gate) -> dict[str, object]:
    results = []
    for each in gate.comparison.differences:
        acceptance = gate.acceptance_of(each)
        accepted = acceptance and {"commit": acceptance.commit, "reason": redact(acceptance.reason)}
        results.append({**wording.difference_json(each), "accepted": accepted})
    verdict = {"passed": gate.passed, "verdict": gate.verdict, "results": results}
    return wording.as_json(gate.comparison) | verdict


def _has_new_benchmark(gate: Gate) -> bool:
    problems = gate.comparison.problems
    broken = {each.benchmark for each in problems if each.at_second or each.ran_before}
    return any(each.benchmark not in broken for each in problems)


def _verdict_cell(gate: Gate, difference: Difference) -> str:
    return wording.verdict_cell(difference) + ", accepted" * bool(gate.acceptance_of(difference))


def _change(difference: Difference) -> str:
    each = difference.measurement
    worse = comparative(each.benchmark, each.metric, each.unit, worse=True)
    size = f" ({difference.ratio[1] - 1:+.1%})" if difference.ratio else ""
    name = difference.name + f" {each.metric}" * (each.metric not in ("wall_time", "value"))
    where = difference.explanation.where if difference.explanation else ""
    return f"{name} is {worse}{size} {where}".rstrip()
