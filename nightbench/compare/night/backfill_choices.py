"""The benchmarks and the commits that a backfill can choose from."""

from collections.abc import Sequence

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.history.rules import USUAL_BASELINE_BRANCHES
from nightbench.model import Benchmark, Commit
from nightbench.revisions.repository import Repository
from nightbench.runtime.git import git_or_none
from nightbench.settings.loading import Settings


def local_benchmarks(settings: Settings) -> dict[str, Benchmark]:
    """Return the declared benchmarks that run on this machine, by name."""
    declared = declared_benchmarks(settings)
    return {benchmark.name: benchmark for benchmark in declared if not benchmark.settings.slurm}


def choose_benchmarks(settings: Settings, names: Sequence[str]) -> list[Benchmark]:
    """Return the named benchmarks or, without names, all that run on this machine."""
    local = local_benchmarks(settings)
    if not local:
        raise InputError(
            "no benchmark is declared that runs on this machine",
            path=settings.file,
            remedy='Add a [benchmarks.NAME] table with command = "..." to nightbench.toml.',
        )
    for name in names:
        if name not in local:
            problem = f"there is no benchmark {name!r} that runs on this machine"
            raise InputError(problem, remedy=suggest(name, local))
    return [local[name] for name in dict.fromkeys(names or local)]


def baseline_tip(repository: Repository, settings: Settings) -> str:
    """Return the latest commit of the branch that feeds the baselines, as last fetched."""
    named = settings.history.baseline_branch
    default = git_or_none(repository.root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    usual = [default.removeprefix("origin/")] if default else USUAL_BASELINE_BRANCHES
    branches = [named] if named else usual
    refs = [f"refs/{place}/{name}" for name in branches for place in ("heads", "remotes/origin")]
    for ref in filter(None, [settings.schedule.ref, *refs]):
        found = ["rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
        if tip := git_or_none(repository.root, *found):
            return tip
    # Another branch's commits must not be offered, since what is backfilled feeds the baselines.
    raise InputError(
        f"there is no branch {' or '.join(branches)}",
        path=repository.root,
        remedy="Name yours in history.baseline_branch.",
    )


def first_parents(repository: Repository, tip: str, most: int = -1) -> dict[Commit, str]:
    """Return the commits along the first parents of ``tip``, oldest first, with their dates."""
    options = ["--first-parent", "--reverse", "--no-show-signature", f"--max-count={most}"]
    log = repository.git("log", *options, "--format=%H %cs %s", tip, "--")
    rows = (f"{line} ".split(" ", 2) for line in log.split("\n"))
    return {Commit(commit_id, subject.strip()): day for commit_id, day, subject in rows}
