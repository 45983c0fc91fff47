"""A runner that starts no process, for tests of policy. It says nothing about accuracy."""

import math
import random
from collections import Counter

from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.runner import Round
from nightbench.model import Measurement
from nightbench.steps import Failure


def read_command_as_file(benchmark, number):
    """The benchmark's command names a file of its revision, which holds its time in seconds.

    Several numbers take turns from round to round. Any other word is returned as it is.
    """
    name = benchmark.settings.command.format(**benchmark.parameters)
    file = benchmark.revision.path(benchmark.folder.resolve() / name)
    words = file.read_text().split() if file.exists() else [f"there is no {name}"]
    word = words[(number - 1) % len(words)]
    return float(word) if word[0].isdigit() else word


class FakeRunner:
    """``value_of(benchmark, number)`` gives a round's wall time, or its values by metric.

    The text "skips" skips the benchmark, and any other text is the message of a failure.
    """

    def __init__(self, value_of=read_command_as_file, noise=0.0, seed=0, round_s=1.0, **fields):
        self.rounds = Counter()
        self._value_of, self._noise, self._random = value_of, noise, random.Random(seed)
        self._fields = {"method": "together", "seconds": round_s, **fields}

    def discover(self, benchmark):
        return benchmark.expand()

    def run_round(self, pairs, number):
        for pair in pairs:
            self.rounds[pair.head.label] += 1
            base = self._measure(pair.base, number, 1.0)
            head = self._measure(pair.head, number, math.exp(self._random.gauss(0, self._noise)))
            yield pair, Round(base, head, **self._fields)

    def _measure(self, benchmark, number, factor):
        found = self._value_of(benchmark, number)
        if found == "skips":
            return Measured(skipped=[f"{benchmark.label}: it skips itself"])
        if isinstance(found, str):
            message = f"{benchmark.label}: {found}"
            return Measured(failures=[Failure(benchmark=benchmark.series_name, message=message)])
        values = found if isinstance(found, dict) else {"wall_time": found}
        return Measured(
            [
                Measurement(
                    benchmark=benchmark.series_name,
                    metric=metric,
                    unit="s" if "time" in metric else "B" if "memory" in metric else "",
                    samples=[value * factor],
                    parameters=benchmark.parameters,
                )
                for metric, value in values.items()
            ]
        )
