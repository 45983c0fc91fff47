"""A bisection as a table, sentences and JSON."""

from nightbench.compare.night.bisecting import Bisection, Probe
from nightbench.comparison.contests import Difference
from nightbench.comparison.wording import difference_json, ratio_cells
from nightbench.figures import Table


def bisection_table(bisection: Bisection) -> Table:
    return Table.from_records(
        f"Bisecting {bisection.followed.name}",
        (
            {
                "commit": str(probe.commit),
                "taken as": _side(probe),
                **(ratio_cells(probe.difference, "commit/A") if probe.difference else {}),
            }
            for probe in bisection.probes
        ),
    )


def bisection_summary(bisection: Bisection) -> str:
    commit, *others = bisection.suspects
    if others:
        listed = "".join(f"\n  {each}" for each in bisection.suspects)
        lines = [f"The benchmark fails in between, so the first slow commit is one of:{listed}"]
    elif bisection.is_confirmed:
        lines = []
    else:
        return (
            f"The search ended at {commit}, but it was not shown to be slower than its parent. "
            "The slowdown may have grown over several commits, or the machine may be too noisy."
        )
    for culprit in bisection.culprits:
        lines += [
            f"{'Another' if lines else 'The first'} slow commit is {culprit.commit}.",
            *_evidence(culprit.from_parent),
        ]
    return "\n".join(lines)


def bisection_json(bisection: Bisection) -> dict[str, object]:
    return {
        "first_slow_commit": bisection.suspects[0].id if bisection.is_confirmed else None,
        "suspects": [{"id": each.id, "subject": each.subject} for each in bisection.suspects],
        "from_parent": difference_json(bisection.from_parent) if bisection.from_parent else None,
        "tried": [{"commit": each.commit.id, "taken_as": _side(each)} for each in bisection.probes],
        "slow_commits": [
            {
                "id": each.commit.id,
                "subject": each.commit.subject,
                "from_parent": difference_json(each.from_parent),
            }
            for each in bisection.culprits
        ],
    }


def _evidence(difference: Difference) -> list[str]:
    lines = []
    if difference.ratio:
        low, ratio, high = difference.ratio
        lines.append(f"Its ratio to its parent is {ratio:.3f} ({low:.3f} to {high:.3f}).")
    if (explanation := difference.explanation) and explanation.where:
        lines.append(f"The added {explanation.of}: {explanation.where}.")
    return lines


def _side(probe: Probe) -> str:
    if probe.difference is None:
        return "skipped"
    return "slow" if probe.is_slow else "fast"
