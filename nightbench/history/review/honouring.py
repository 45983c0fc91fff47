"""Turns the ``Nightbench-Accept`` trailers that reached the baseline branch into decisions."""

import statistics
from datetime import UTC, datetime

from nightbench.formats.hashing import hash_value
from nightbench.history.records import Decision, Entry, Run, series_of
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.history.trailers import covers

_RUNS_BEFORE = 5


def honour_trailers(history: History, run: Run, entry: Entry, rules: Rules) -> None:
    """Accept the entry's values where a trailer named their series since its last point.

    The level is accepted ahead, as from a branch: one night's value is too noisy for a baseline.
    """
    if not run.feeds_baseline or not entry.outcome.measurements or not history.has_trailers():
        return
    from nightbench.history.store.points import PointReader  # It loads numpy.

    with history.transaction(writing=False):
        reader = PointReader(history)
        entry = history.find("entry", entry.id)  # With its names as they were stored.
    by_key = {each.series.key: each for each in reader.stored}
    for measurement in entry.outcome.measurements:
        stored = by_key[series_of(measurement, entry, run).key]
        series, points = rules.directed(stored.series), reader.points(stored)
        index = points.index_of(run.id)
        earlier = points.in_baseline[:index].nonzero()[0][-_RUNS_BEFORE:]
        if index is None or not earlier.size:
            continue
        value = float(points.values[index])
        if not series.is_worse(value, than=statistics.median(points.values[earlier].tolist())):
            continue
        since = reader.axis.ids[points.positions[earlier[-1]] + 1 : points.positions[index] + 1]
        trailers = [
            trailer
            for each in map(reader.runs.__getitem__, since)
            for trailer in each.accepts
            if each.feeds_baseline and covers(trailer, series)
        ]
        if trailers:
            history.merge(
                Decision(
                    id=hash_value([trailers[-1].commit, series.key]),
                    kind="accept",
                    time=datetime.now(UTC),
                    reason=trailers[-1].reason,
                    series_id=series.id,
                    run_id=run.id,
                    value=value,
                    until=reader.runs[points.run_ids[earlier[-1]]].time,
                    ahead=True,
                    commit=trailers[-1].commit,
                )
            )
