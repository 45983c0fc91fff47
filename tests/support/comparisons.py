"""Benchmarks and helpers for the tests that compare revisions."""

from nightbench.compare import plan
from nightbench.compare.comparison import Options, compare
from nightbench.compare.gate import run_gate
from nightbench.history.rules import rules_of
from nightbench.revisions.checkouts import Checkouts
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import home_folder, load_settings

SPIN = "def spin(count):\n    for number in range(count):\n        number * number\n"


def reporting(cost, extra=""):
    """Settings of a benchmark whose value is what the command ``cost`` prints."""
    command = f'cost=$({cost}) && printf "name,value,unit\\nwork,$cost,s\\n" > {{results}}'
    return f"[benchmarks.demo]\ncommand = '''{command}'''\n{extra}"


def spinning(count):
    return f"{SPIN}def work():\n    spin({count})\n"


def compared(base="HEAD~", head="HEAD", file=None, rounds=3, names=(), runner=None, **options):
    """Compare two commits of the current folder, as ``nightbench compare --all`` does."""
    settings = load_settings(file)
    repository = Repository.around(settings.folder)
    benchmarks, wanted = plan.choose(settings, names)
    usual = {"rounds": rounds, "only_time": True, "measure_all": True, "series_filter": wanted}
    with Checkouts(repository, benchmarks) as checkouts:
        commits = map(repository.commit, (base, head))
        chosen = Options(**usual | options)
        return compare(checkouts, *commits, benchmarks, rules_of(settings), chosen, runner)


def gated(file=None, runner=None, base=None, names=(), **options):
    """Run the gate on the current folder: for three rounds, unless the runner is a fake."""
    chosen = Options(**{"rounds": None if runner else 3} | options)
    return run_gate(load_settings(file), home_folder(), chosen, base, names, runner)


def medians(*arguments, **options):
    comparison = compared(*arguments, **options)
    assert [result.message for result in comparison.results if not result.change] == []
    return comparison.results[0].medians
