"""Benchmarks and helpers for the tests that compare revisions."""

from nightbench.comparison.comparing import compare_commits
from nightbench.comparison.planning import plan_contests
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import load_settings

SPIN = "def spin(count):\n    for number in range(count):\n        number * number\n"


def reporting(cost, extra=""):
    """Settings of a benchmark whose value is what the command ``cost`` prints."""
    command = f'cost=$({cost}) && printf "name,value,unit\\nwork,$cost,s\\n" > {{results}}'
    return f"[benchmarks.demo]\ncommand = '''{command}'''\n{extra}"


def spinning(count):
    return f"{SPIN}def work():\n    spin({count})\n"


def compared(first="HEAD~", second="HEAD", file=None, rounds=3, **options):
    settings = load_settings(file)
    repository = Repository.around(settings.folder)
    contests = plan_contests(settings, rounds=rounds, **options)
    return compare_commits(repository, *map(repository.commit, (first, second)), contests)


def medians(*arguments, **options):
    comparison = compared(*arguments, **options)
    assert not comparison.problems
    return comparison.differences[0].medians
