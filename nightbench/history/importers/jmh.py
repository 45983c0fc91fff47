"""The JSON of the Java Microbenchmark Harness: ``-rf json``. Each item is one benchmark."""

import math

from pydantic import BaseModel

from nightbench.history.importers.results import Results, metric_of
from nightbench.history.importers.sources import Importer, ResultFile, parse
from nightbench.model import Parameters

NAME = "JMH"


class _Metric(BaseModel):
    score: float
    scoreUnit: str  # noqa: N815


class _Benchmark(BaseModel):
    benchmark: str
    mode: str
    threads: int = 1
    params: Parameters = {}
    primaryMetric: _Metric  # noqa: N815
    secondaryMetrics: dict[str, _Metric] = {}  # noqa: N815


def _read(source: ResultFile) -> list[Results]:
    item = parse(_Benchmark, source.document, source.path, NAME)
    results, primary = Results(NAME), item.primaryMetric
    harness: Parameters = {"mode": item.mode, "threads": item.threads}
    parameters = item.params | {
        f"jmh.{key}" if key in item.params else key: value for key, value in harness.items()
    }
    metrics = {metric_of(primary.scoreUnit): primary}
    for name, metric in item.secondaryMetrics.items():
        # A profiler's totals and rates, such as gc.count, rise when the benchmark gets faster.
        is_per_call = metric.scoreUnit == primary.scoreUnit or metric.scoreUnit.endswith("/op")
        if is_per_call and math.isfinite(metric.score):
            metrics[name.replace("\N{MIDDLE DOT}", " ").strip()] = metric
    for name, metric in metrics.items():
        results.add_value(
            item.benchmark,
            name,
            metric.score,
            metric.scoreUnit,
            lower_is_better=metric.scoreUnit.endswith("/op") or None,
            parameters=parameters,
        )
    return [results]


IMPORTER = Importer(NAME, lambda file: file.has("benchmark", "primaryMetric"), _read)
