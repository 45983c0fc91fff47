"""A comparison as a document for people, and as JSON for programs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME
from nightbench.compare.shards import FORMAT_VERSION
from nightbench.compare.statistics import ERROR_RATE
from nightbench.figures import Table
from nightbench.formats.messages import count, first_few
from nightbench.formats.units import format_quantity, percent
from nightbench.history.trailers import TRAILER
from nightbench.metrics import comparative
from nightbench.model import OWN_PREFIX, Comparison, Result, Verdict
from nightbench.redaction import redact
from nightbench.render.document import Block, Bullets, Code, Details, Document, Link
from nightbench.render.explanation import explanation_blocks
from nightbench.settings.benchmarks import MEASURED_METRICS

_MOST_NAMED = 3
_MOST_EXPLAINED = 5
_METRIC_NAMES = {
    FIRST_CALL_TIME: "first call",
    MEAN_TIME: "mean call",
    "wall_time": "",
    "value": "",
}
_UNMEASURED: tuple[Verdict, ...] = ("failed", "removed", "inconclusive", "new", "skipped")


def comparison_document(
    comparison: Comparison, subject: str = "The gate", flame_graph: str | Path | None = None
) -> Document:
    """``subject`` begins the headline. ``flame_graph`` is the address or the path of that page."""
    notable = comparison.with_verdict("slower", "faster", "inconclusive", "failed")
    notable = sorted((result for result in notable if result.change), key=_urgency)
    cleared = comparison.with_verdict("no difference shown")
    blocks: list[Block] = [_table(comparison, notable)] if notable else []
    if remarks := [*_causes(notable), *_problems(comparison), *comparison.cautions]:
        blocks.append(Bullets(remarks))
    if flame_graph:
        blocks.append(Link("The edited lines and a flame graph", str(flame_graph)))
    blocks += _how_to_accept(comparison)
    if explained := [result for result in notable if result.explanation][:_MOST_EXPLAINED]:
        blocks.append(Details("Profiles", [*_profiles(explained)]))
    details: list[Block] = [_table(comparison, cleared)] if cleared else []
    if notes := [*_revisions(comparison), *_notes(comparison)]:
        details.append(Bullets(notes))
    if details:
        summary = f"{count(len(cleared), 'series')} with no difference shown"
        blocks.append(Details(summary if cleared else "Details", details))
    title = "Benchmark gate" if subject == "The gate" else "Benchmarks"
    return Document(title, headline(comparison, subject), blocks)


def headline(comparison: Comparison, subject: str = "The gate") -> str:
    """Return the verdict with its reasons, in one sentence."""
    unaccepted = comparison.unaccepted
    reasons = [
        first_few([*map(describe_result, sorted(unaccepted("slower"), key=_urgency))], _MOST_NAMED),
        _format_names(unaccepted("failed"), "{} failed"),
        _format_names(unaccepted("removed"), "no longer measured: {}"),
        _format_names(unaccepted("inconclusive"), "a slowdown of {} is not ruled out"),
    ]
    if comparison.verdict == "inconclusive" and not any(reasons):
        reasons.append("nothing could be compared")
    if faster := sorted(comparison.with_verdict("faster"), key=_urgency):
        reasons.append(first_few([*map(describe_result, faster)], _MOST_NAMED))
    if comparison.verdict == "passed":
        results, cleared = comparison.results, comparison.with_verdict("no difference shown")
        accepted = [result for result in results if result.accepted and result not in cleared]
        unaffected = {result.label for result in comparison.with_verdict("unaffected")}
        reasons += [
            _format_names(accepted, "accepted: {}"),
            f"no slowdown in {count(len(cleared), 'series')}" if cleared else "",
            f"{count(len(unaffected), 'benchmark')} unaffected" if unaffected else "",
        ]
    reasons += [
        _format_names(comparison.with_verdict("new"), "new: {}"),
        _format_names(comparison.with_verdict("skipped"), "skipped: {}"),
    ]
    if comparison.shard:
        subject = "Shard {}/{}".format(*comparison.shard)
    verdict = "is inconclusive" if comparison.verdict == "inconclusive" else comparison.verdict
    found = "; ".join(filter(None, reasons)) or "it has no benchmarks"
    return redact(f"{subject} {verdict}: {found}.")


def describe_result(result: Result) -> str:
    """Return a result with its size and its cause: ``parse is slower (+24%) in read (io.py:3)``."""
    size = f" ({percent(result.ratio[1] - 1)})" if result.ratio else ""
    return f"{_name(result)} is {verdict_word(result)}{size} {cause(result)}".rstrip()


def verdict_word(result: Result) -> str:
    """Return the verdict in the metric's own words, such as "larger" for memory."""
    series = result.series
    if result.verdict not in ("slower", "faster"):
        return result.verdict
    return comparative(series.name, series.metric, series.unit, worse=result.verdict == "slower")


def cause(result: Result) -> str:
    where = result.explanation.where if result.explanation else ""
    # Of several packages, the one in which the time is spent comes first.
    packages = sorted(result.packages, key=lambda found: found.name.replace("-", "_") not in where)
    with_packages = f"with {first_few(packages, _MOST_NAMED)}" if packages else ""
    return ", ".join(filter(None, [with_packages, where]))


def change_text(result: Result) -> str:
    """Return the change with its interval, such as ``+24% (±2.1%)``."""
    if result.ratio is None:
        return ""
    low, estimate, high = result.ratio
    return percent(estimate - 1) + (f" (±{(high - low) * 50:.1f}%)" if high > low else "")


def trailer_for(result: Result, comparison: Comparison) -> str:
    """Return the line that accepts a result, and no other metric that its benchmark reports."""
    own = result.series
    metrics = {found.series.metric for found in comparison.results if found.series.name == own.name}
    name = own.name.removeprefix(OWN_PREFIX)
    if len(metrics) > 1 and not metrics <= {*MEASURED_METRICS, FIRST_CALL_TIME, MEAN_TIME}:
        name += f":{'wall_time' if own.metric in (FIRST_CALL_TIME, MEAN_TIME) else own.metric}"
    return f"{TRAILER}: {name}: WHY"


def comparison_json(comparison: Comparison) -> dict[str, object]:
    base, head = comparison.base, comparison.head
    listed = [
        found for found in comparison.results if found.change or found.verdict == "unaffected"
    ]
    unmeasured = [found for found in comparison.results if found.message and not found.change]
    answer = {
        "format_version": FORMAT_VERSION,
        "a": base and asdict(base),
        "b": head and asdict(head),
        "confidence": 1 - 2 * ERROR_RATE,
        "passed": comparison.passed,
        "verdict": comparison.verdict,
        "results": [result_json(result) for result in listed],
        "failures": [
            {"commit": commit and commit.id, "message": result.message}
            for result in comparison.with_verdict("failed", "new", "inconclusive")
            for commit in [head if result.verdict == "failed" else base]
            if result.verdict == "failed" or result in unmeasured
        ],
        "new": [result_json(result) for result in comparison.with_verdict("new")],
        "skipped": [result.message for result in comparison.with_verdict("skipped")],
        "removed": [result.label for result in comparison.with_verdict("removed")],
        "cautions": comparison.cautions,
        "bisect": None,
    }
    if comparison.shard:
        answer["shard"] = comparison.model_dump(mode="json")
    return {key: _redacted(value) for key, value in answer.items()}


def result_json(result: Result) -> dict[str, object]:
    low, ratio, high = result.ratio or (None, None, None)
    is_open, accepted = result.verdict == "inconclusive", result.accepted
    return {
        "benchmark": result.benchmark,
        "series": result.series.name,
        **result.series.model_dump(include={"metric", "unit", "parameters", "lower_is_better"}),
        "a": result.medians[0],
        "b": result.medians[1],
        "ratio": ratio,
        "low": low,
        "high": high,
        "rounds": len(result.base),
        "threshold": result.threshold,
        "verdict": "no difference shown" if is_open else result.verdict,
        "conclusive": not is_open,
        "method": result.method,
        "instruction_ratio": result.instruction_ratio,
        "notes": notes_of(result),
        "packages": [package.model_dump() for package in result.packages],
        "explanation": result.explanation and result.explanation.as_json(),
        "accepted": accepted and {"commit": accepted.commit, "reason": accepted.reason},
    }


def notes_of(result: Result) -> list[str]:
    notes = list(result.notes)
    if result.series.metric == FIRST_CALL_TIME:
        notes.append("The first call does work that later calls skip, as behind a cache.")
    if result.series.lower_is_better is None and result.verdict == "slower":
        notes.append('Any change counts, until [metrics."PATTERN"] says which way is better.')
    if result.verdict == "inconclusive" and len(result.base) > 1:
        notes.append("A slowdown is not ruled out. Raise budget_s or --rounds to see more.")
    if result.instruction_ratio is not None:
        notes.append(f"It executes {result.instruction_ratio:.4f} times the base's instructions.")
    return notes


def _redacted(value: object) -> object:
    if isinstance(value, dict):
        # Masking a chance likeness to a secret in a name would break references to it.
        names = ("id", "commit", "benchmark", "series", "parameters", "metric", "verdict")
        return {key: item if key in names else _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _table(comparison: Comparison, results: Sequence[Result]) -> Table:
    def value(result: Result, side: int) -> str:
        median = result.medians[side]
        return "" if median is None else format_quantity(median, result.series.unit)

    def verdict(result: Result) -> str:
        word = "ok" if result.verdict == "no difference shown" else verdict_word(result)
        return f"{word}, accepted" if result.accepted and word != "ok" else word

    return Table(
        title="",
        columns=["benchmark", comparison.base_name, comparison.head_name, "change", "verdict"],
        rows=[
            [
                _name(result),
                value(result, 0),
                value(result, 1),
                change_text(result),
                verdict(result),
            ]
            for result in results
        ],
    )


def _causes(results: Sequence[Result]) -> Iterator[str]:
    by_cause = defaultdict(list)
    for result in results:
        if result.verdict in ("slower", "faster") and cause(result):
            by_cause[verdict_word(result), cause(result)].append(result)
    for (word, where), found in by_cause.items():
        yield _format_names(found, "{}") + f": {word} {where}"


def _problems(comparison: Comparison) -> Iterator[str]:
    """Yield what a reader must know of the results that are not plainly cleared."""
    for result in comparison.results:
        if result.accepted and result.verdict != "no difference shown":
            commit = f" in {result.accepted.commit[:10]}" if result.accepted.commit else ""
            yield f"{_name(result)} is accepted{commit}: {result.accepted.reason}"
    messages = [
        f"{result.verdict.capitalize()}: {result.message}"
        for result in comparison.with_verdict(*_UNMEASURED)
        if result.message and result.verdict != "new"
    ]
    yield from dict.fromkeys(messages)
    yield from _grouped_notes(comparison.with_verdict("slower", "faster", *_UNMEASURED))
    new = comparison.with_verdict("new")
    for result in {result.label: result for result in new}.values():
        value = format_quantity(result.medians[1] or 0, result.series.unit)
        yield f"New: {_name(result)} is {value}, and has no base. {result.message}"
    if any(result.method != "history" for result in new):
        yield "If the base lacks a benchmark's own file, list it under suite. Both then run it."


def _notes(comparison: Comparison) -> Iterator[str]:
    yield from _grouped_notes(comparison.with_verdict("no difference shown"))
    if unaffected := comparison.with_verdict("unaffected"):
        names = _format_names(unaffected, "{}")
        yield f"The change cannot affect {names}. `--all` measures every benchmark."


def _grouped_notes(results: Sequence[Result]) -> Iterator[str]:
    by_note = defaultdict(list)
    for result in results:
        for note in notes_of(result):
            by_note[note].append(result)
    for note, found in by_note.items():
        yield _format_names(found, "{}") + f": {note}"


def _revisions(comparison: Comparison) -> Iterator[str]:
    sides = {comparison.base_name: comparison.base, comparison.head_name: comparison.head}
    yield from (f"{name}: {commit}" for name, commit in sides.items() if commit)
    for result in comparison.unaccepted("slower"):
        if result.last_good_commit:
            yield f"{_name(result)} was last within its limit at {result.last_good_commit[:10]}."


def _how_to_accept(comparison: Comparison) -> Iterator[Block]:
    refused = comparison.unaccepted("slower", "removed")
    if not refused or not comparison.accept_with:
        return
    if comparison.accept_with == "label":
        yield "If it is intended, a maintainer can add the label nightbench-accept."
    elif refused[0].method == "history":
        yield Code("If it is intended, run:", 'nightbench history accept --reason "WHY"')
    else:
        lines = "this line" if len(refused) == 1 else "such a line for each benchmark"
        introduction = f"If it is intended, end a commit's message with {lines}:"
        yield Code(introduction, trailer_for(refused[0], comparison))


def _profiles(results: Sequence[Result]) -> Iterator[Block]:
    for result in results:
        assert result.explanation
        yield f"Why {_name(result)} is {verdict_word(result)}:"
        yield from explanation_blocks(result.explanation)


def _urgency(result: Result) -> tuple[int, float]:
    order = ["failed", "slower", "inconclusive", "faster"].index(result.verdict)
    return order + 4 * bool(result.accepted), -abs(result.change.estimate) if result.change else 0


def _name(result: Result) -> str:
    metric = _METRIC_NAMES.get(result.series.metric, result.series.metric)
    return f"{result.label} {metric}".rstrip()


def _format_names(results: Sequence[Result], sentence: str) -> str:
    """Return the sentence with the first few names in place of ``{}``. Empty without results."""
    names = list(dict.fromkeys(result.label for result in results))
    return sentence.format(first_few(names, _MOST_NAMED)) if names else ""
