"""Runs the real runner on two folders that stand for a base and a head."""

import textwrap

from nightbench.benchmarks.runner import Pair
from nightbench.model import Benchmark, Commit, Revision
from nightbench.settings.benchmarks import BenchmarkSettings


class Pairs:
    def __init__(self, folder, runner):
        self.checkout, self.runner = folder / "checkout", runner
        self.checkout.mkdir()
        self.revisions = []
        for side in ("base", "head"):
            tree = folder / "revisions" / side
            (tree / ".git/objects/info").mkdir(parents=True)
            (tree / ".git/objects/info/alternates").touch()
            self.revisions.append(Revision(Commit(side * 10, side), self.checkout, tree))

    def write(self, base_files, head_files=None):
        """The head has the base's files, apart from ``head_files``."""
        sides = (base_files, base_files | (head_files or {}))
        for revision, files in zip(self.revisions, sides, strict=True):
            for name, text in files.items():
                (revision.tree / name).parent.mkdir(parents=True, exist_ok=True)
                (revision.tree / name).write_text(textwrap.dedent(text))

    def discover(self, side=1, **table):
        settings = BenchmarkSettings.model_validate(table)
        return self.runner.discover(
            Benchmark("s", settings, self.checkout).at(self.revisions[side])
        )

    def run(self, rounds=1, **table):
        """Return each benchmark's last round, by its label."""
        pairs = [Pair(found.at(self.revisions[0]), found) for found in self.discover(**table)]
        numbers = range(1, rounds + 1)
        return {
            pair.head.label.removeprefix("s."): round_
            for number in numbers
            for pair, round_ in self.runner.run_round(pairs, number)
        }


def value(measured, metric="wall_time"):
    (found,) = [found for found in measured.measurements if found.metric == metric]
    return found.value


def ratio(round_, metric="wall_time"):
    return value(round_.head, metric) / value(round_.base, metric)
