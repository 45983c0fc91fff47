"""The job ``ci_gate``: own benchmarks are judged beside their base, and the rest by the history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.comparison import gate_wording, wording
from nightbench.comparison.comparing import Explain
from nightbench.comparison.contests import Difference
from nightbench.comparison.gate import Gate, gated_benchmarks, run_gate, with_kept_metrics
from nightbench.comparison.planning import plan_contests
from nightbench.errors import NightbenchError, describe
from nightbench.explanations import Explanation
from nightbench.formats import markdown
from nightbench.history.review.assessment import mute_in_force
from nightbench.history.review.gate import Verdict
from nightbench.history.review.gate_record import GateRecord, PairedResult
from nightbench.history.store.history import History
from nightbench.history.trailers import Acceptance
from nightbench.model import Series, label
from nightbench.redaction import redact
from nightbench.revisions.base import NoBaseError
from nightbench.settings.loading import Settings

_SEVERITY = ("passed", "inconclusive", "failed")
_TITLE = "## Benchmark gate"


@dataclass(frozen=True)
class Paired:
    record: GateRecord
    markdown: str
    explained: Sequence[tuple[str, Explanation]] = ()


def judge_own_benchmarks(
    settings: Settings, home: Path, run_id: str, explain: Explain | None = None
) -> Paired | str | None:
    """Text says why there is no base. None means that no own benchmark is gated here."""
    names = gated_benchmarks(settings)
    local = [each for each in declared_benchmarks(settings) if not each.settings.slurm]
    chosen = [each for each in local if each.name in names]
    if not chosen:
        return None
    compared = [each.asset_name for each in chosen]
    try:
        contests = plan_contests(settings, [each.name for each in chosen])
        # The history would have judged their memory too.
        contests = with_kept_metrics(contests, also_by_default=True)
        gate = run_gate(settings, contests, explain=explain)
    except NoBaseError as error:
        return redact(str(error))
    except (NightbenchError, OSError) as error:
        headline = redact(f"The gate failed: {describe(error)}")
        record = GateRecord(run_id=run_id, verdict="failed", headline=headline, compared=compared)
        return Paired(record, f"{_TITLE}\n\n**{markdown.escape(headline)}**\n")
    gate = replace(gate, acceptances=[*gate.acceptances, *_decided(home, gate)])
    record = GateRecord(
        run_id=run_id,
        verdict=gate.verdict,
        headline=gate_wording.headline(gate),
        compared=compared,
        base=gate.comparison.first.id,
        results=[_result(each, gate) for each in (*gate.refused, *gate.comparison.open)],
    )
    explained = wording.explanations(gate.comparison.slower)
    return Paired(record, gate_wording.gate_markdown(gate), explained)


def joined(paired: Paired | str | None, rest: Verdict, run_id: str) -> Paired:
    """The worse of the two verdicts, whose sentence comes first."""
    by_history = GateRecord(run_id=run_id, verdict=rest.verdict, headline=rest.headline)
    if not isinstance(paired, Paired):
        why = f"Own benchmarks were judged by the history, for want of a base: {paired}"
        return Paired(by_history, rest.markdown + f"\n{markdown.escape(why)}\n" * bool(paired))
    if rest.verdict == "passed" and not rest.findings:
        return paired
    own = paired.record
    worse, other = sorted([own, by_history], key=lambda each: -_SEVERITY.index(each.verdict))
    found = other.headline.partition(": ")[2]
    headline = f"{worse.headline} {'Also' if other.verdict == 'failed' else 'Otherwise'}: {found}"
    parts = [
        f"{_TITLE}\n\n**{markdown.escape(headline)}**\n",
        paired.markdown.replace(_TITLE, "## Beside the base", 1),
        rest.markdown.replace(_TITLE, "## Against the history", 1),
    ]
    record = own.model_copy(update={"verdict": worse.verdict, "headline": headline})
    return Paired(record, "\n".join(parts), paired.explained)


def _decided(home: Path, gate: Gate) -> Sequence[Acceptance]:
    """What ``history mute`` silences, and what ``history accept`` accepted in this change."""
    with History(home) as history:
        series = {each.series.id: each.series for each in history.stored_series()}
        commits = {run.id: run.commit for run in history.runs()}
        decisions = [each for each in history.decisions() if not each.undone]
    found = []
    for each in decisions:
        commit = commits.get(each.run_id or "") or ""
        is_accepted = each.kind == "accept" and commit in gate.commits
        if each.series_id in series and (is_accepted or mute_in_force([each])):
            found.append(Acceptance(_pattern(series[each.series_id]), each.reason, commit))
    return found


def _pattern(series: Series) -> str:
    return label(f"{series.name}:{series.metric}", series.parameters)


def _result(difference: Difference, gate: Gate) -> PairedResult:
    measurement, is_slower = difference.measurement, difference.verdict == "slower"
    size = ""
    if difference.ratio:
        low, estimate, high = (f"{each - 1:+.1%}" for each in difference.ratio)
        size = f"{estimate} ({low} to {high})"
    where = difference.explanation.where if difference.explanation else ""
    return PairedResult(
        name=measurement.benchmark,
        metric=measurement.metric,
        parameters=measurement.parameters,
        verdict="slower" if is_slower else "inconclusive",
        size=size,
        detail=where if is_slower else " ".join(wording.notes_of(difference)),
        trailer=gate_wording.trailer_for(difference, gate) if is_slower else "",
    )
