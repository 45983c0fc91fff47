"""Settings and circumstances that would make a gate's verdict mean less than it seems to."""

import re
from collections.abc import Iterator, Sequence

from nightbench.comparison.comparing import Comparison
from nightbench.comparison.planning import series_named_by
from nightbench.history.patterns import names_member
from nightbench.history.rules import is_baseline_branch, rules_of
from nightbench.history.trailers import Acceptance
from nightbench.model import OWN_WORKLOAD
from nightbench.revisions.repository import Repository
from nightbench.revisions.untracked import is_environment
from nightbench.runtime.git import git, git_or_none, records
from nightbench.settings.loading import Settings
from nightbench.workloads.registry import known_workloads

_MOST_IGNORED = 3


def unused_names(
    settings: Settings, trailers: Sequence[Acceptance], comparison: Comparison
) -> Iterator[str]:
    """A bound that matches nothing, and any name that is short for a suite's member."""
    measured = [*(each.measurement for each in comparison.differences), *comparison.without_base]
    series = [series_named_by(each) for each in measured]
    others = known_workloads().keys() - {OWN_WORKLOAD}
    named: list[tuple[str, str, bool]] = [*rules_of(settings).unused_patterns(series)]
    named += [
        (f"The trailer for {trailer.name}", trailer.name, bool(comparison.slower))
        for trailer in trailers
        if not any(trailer.covers(each.name, each.parameters, each.metric) for each in series)
    ]
    for place, name, matters in named:
        meant = [each.name for each in series if names_member(name, each.name, each.metric)]
        if meant:
            yield f"{place} was not applied. Write the whole name, as in {meant[0]}."
        elif matters and name.partition(".")[0] not in others:
            yield f"{place} was not applied: it matches nothing that was measured."


def unpushed_commits(
    checkout: Repository, settings: Settings, comparison: Comparison
) -> Iterator[str]:
    """On the baseline branch itself, the base is the latest commit, whether or not it was gated."""
    if not is_baseline_branch(git(checkout.root, "branch", "--show-current"), settings.history):
        return
    upstream = git_or_none(checkout.root, "rev-parse", "--abbrev-ref", "@{upstream}")
    span = f"{upstream}..{comparison.first.id}"
    if upstream and git_or_none(checkout.root, "rev-list", "-1", span, "--"):
        yield f"The base has commits that {upstream} lacks. `--base {upstream}` gates those too."


def missing_files(
    checkout: Repository, settings: Settings, comparison: Comparison
) -> Iterator[str]:
    """Files that git ignores, and that a failure or a skip speaks of."""
    said = [*(each.message for each in comparison.problems if each.at_second), *comparison.skipped]
    if not said:
        return
    words = set(re.findall(r"[\w-]+", " ".join(said)))
    flags = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    ignored = [checkout.root / each for each in records(git(checkout.root, "ls-files", *flags))]
    lent = {
        (settings.folder / name).resolve()
        for table in settings.benchmarks.values()
        for name in (*table.inputs, *table.untracked)
    }
    named = [
        path
        for path in ignored
        if (path.name if path.is_dir() else path.name.partition(".")[0]) in words
        and not (is_environment(path) or any(map(path.is_relative_to, lent)))
    ]
    for path in named[:_MOST_IGNORED]:
        yield (
            f"Git ignores {path.relative_to(checkout.root)}, so the revisions lack it. "
            "If a benchmark needs it, list it under untracked in its table."
        )
