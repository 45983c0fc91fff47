"""What may make the review's answers wrong, each with its remedy."""

import json
from collections.abc import Iterator

from nightbench.formats.messages import count
from nightbench.history.records import UNCOMMITTED_TAG, Run, future_runs
from nightbench.history.rules import Rules
from nightbench.history.store.points import PointReader
from nightbench.model import Series
from nightbench.runs import GATE_JOB


def direction_hint(series: Series) -> str | None:
    """Return how to set the direction of a series, if it has none."""
    if series.lower_is_better is not None:
        return None
    pattern = series.name if series.metric == "value" else f"{series.name}:{series.metric}"
    return (
        "it is not known which way is better, so a change either way is a regression. Set "
        f'better = "higher" or "lower" under [metrics.{json.dumps(pattern, ensure_ascii=False)}].'
    )


def warnings_about(reader: PointReader, series: list[Series], rules: Rules) -> list[str]:
    runs = [run for run in reader.runs.values() if run.id not in reader.excluded_runs]
    future = future_runs(runs)
    warnings = [_describe_future(future, are_left_out=bool(reader.misdated))] if future else []
    warnings += _unwatched(runs)
    if unknown := [found for found in series if found.lower_is_better is None]:
        more = f" So it is with {len(unknown) - 1:,} more series." if len(unknown) > 1 else ""
        warnings.append(f"{unknown[0].label}: {direction_hint(unknown[0])}{more}")
    return warnings + [
        f"{unused.place} matches no series. See `nightbench history list`."
        for unused in (rules.unused_patterns(series) if series else ())
    ]


def _unwatched(runs: list[Run]) -> Iterator[str]:
    ungated = (run for run in runs if run.job != GATE_JOB)
    latest = max(ungated, key=lambda run: run.time, default=None)
    if latest and latest.branch and not any(run.feeds_baseline for run in runs):
        yield (
            "No run feeds a baseline, so none can show a regression. Run on the baseline branch, "
            f'or set baseline_branch = "{latest.branch}" in [history] if it is that one.'
        )
    if latest and latest.feeds_baseline and UNCOMMITTED_TAG in latest.tags:
        yield (
            "The latest run measured uncommitted changes, and only commits are investigated. "
            f"`nightbench gate` measures them; `nightbench history exclude {latest.id}` drops it."
        )


def _describe_future(runs: list[Run], *, are_left_out: bool) -> str:
    last = max(runs, key=lambda run: run.time)
    fate = ", and left out of baselines and alarms" if are_left_out else ""
    return (
        f"{count(len(runs), 'run')} {'is' if len(runs) == 1 else 'are'} dated in the future, up to "
        f"{last.time:%Y-%m-%d}{fate}. Check the clock or the file's dates. "
        f"`nightbench history exclude {last.id}` drops a run for good."
    )
