"""An explanation, or the profile of one revision, as tables."""

from nightbench.explanations import Cost, Explanation, RevisionProfile
from nightbench.figures import Cell, Table
from nightbench.render.document import Block

_MOST_ROWS = 5


def explanation_blocks(explanation: Explanation) -> list[Block]:
    """Return the first few of an explanation's edited and costlier functions, and its note."""
    amount = f"the {explanation.of} {'saved' if explanation.saved else 'added'}"
    lists = {
        f"Changed: edited functions, by {amount} in and below them": explanation.changed,
        f"Spent: functions by {amount} in themselves": explanation.spent,
    }
    blocks: list[Block] = [
        _table(title, costs[:_MOST_ROWS]) for title, costs in lists.items() if costs
    ]
    if any(cost.indirect for cost in explanation.changed[:_MOST_ROWS]):
        blocks.insert(1, "A share with ~ is an estimate: the cost arises outside the edit.")
    return [*blocks, explanation.note] if explanation.note else blocks


def profile_tables(profile: RevisionProfile) -> list[Table]:
    start = f"{profile.benchmark} ({profile.profiler}): functions by the {profile.of}"
    return [
        _table(f"{start} in and below them", profile.total),
        _table(f"{start} in themselves", profile.own),
    ]


def _table(title: str, costs: list[Cost]) -> Table:
    return Table.from_records(title, map(_cells, costs))


def _cells(cost: Cost) -> dict[str, Cell]:
    share = f"{'~' * cost.indirect}{cost.share:.0%}"
    cells: dict[str, Cell] = {"function": cost.function, "place": cost.place, "share": share}
    if counts := [f"{calls:,}" for calls in (cost.calls_a, cost.calls_b) if calls is not None]:
        cells["calls"] = " → ".join(counts)
    return cells
