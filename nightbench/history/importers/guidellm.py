"""The JSON of guidellm. Each of its benchmarks is one load on one server."""

from typing import Any

from pydantic import BaseModel

from nightbench.history.importers.results import Amount, Results
from nightbench.history.importers.sources import Importer, ResultFile, parse
from nightbench.history.records import UtcTime
from nightbench.model import Parameters

NAME = "guidellm"
_LATENCIES = {
    "request_latency": ("request_latency", "s"),
    "time_to_first_token_ms": ("ttft", "ms"),
    "time_per_output_token_ms": ("tpot", "ms"),
    "inter_token_latency_ms": ("itl", "ms"),
}
_RATES = {
    "requests_per_second": "requests/s",
    "output_tokens_per_second": "tokens/s",
    "tokens_per_second": "tokens/s",
}
# Where its versions keep each setting, the newest first.
_PLACES = {
    "model": ["config.backend.model", "benchmarker.backend.model", "worker.backend_model"],
    "strategy": ["config.strategy.type_", "scheduler.strategy.type_", "args.strategy.type_"],
    "rate": ["config.strategy.rate", "scheduler.strategy.rate", "args.strategy.rate"],
    "streams": ["config.strategy.streams", "scheduler.strategy.streams", "args.strategy.streams"],
    "profile": [
        "config.profile.kind",
        "config.profile.type_",
        "benchmarker.profile.type_",
        "args.profile.type_",
    ],
    "data": ["request_loader.data", "file.args.data.0", "file.config.spec.data.0.kind"],
    "prompt_tokens": ["file.config.spec.data.0.prompt_tokens"],
    "output_tokens": ["file.config.spec.data.0.output_tokens"],
}
_TOTALS = ["metrics.request_totals", "request_totals"]


class _Percentiles(BaseModel):
    p99: Amount


class _Distribution(BaseModel):
    count: int
    mean: Amount
    median: Amount
    percentiles: _Percentiles


class _Metric(BaseModel):
    successful: _Distribution


class _Totals(BaseModel):
    successful: Amount
    errored: Amount


class _Benchmark(BaseModel):
    start_time: UtcTime | None = None
    metrics: dict[str, Any]


class _File(BaseModel):
    benchmarks: list[_Benchmark]


def _read(source: ResultFile) -> list[Results]:
    benchmarks = parse(_File, source.document, source.path, NAME).benchmarks
    results = Results(NAME, time=benchmarks[0].start_time)
    for step, benchmark in enumerate(benchmarks):
        fields = source.document["benchmarks"][step] | {"file": source.document}
        parameters = _settings(fields, step)
        name = results.distinct(NAME, parameters)
        totals = parse(_Totals, _find(fields, _TOTALS), source.path, NAME)
        if not totals.successful:
            results.fail(name, f"no request succeeded in benchmark {step + 1}")
            continue
        values = {"error_rate": (totals.errored / (totals.errored + totals.successful), "")}
        for key in [*_LATENCIES, *_RATES]:
            if benchmark.metrics.get(key):
                metric = parse(_Metric, benchmark.metrics[key], source.path, f"{NAME} for {key}")
                values |= _statistics(key, metric.successful)
        for metric_name, (value, unit) in values.items():
            results.add_value(name, metric_name, value, unit, parameters=parameters)
    return [results]


def _statistics(key: str, found: _Distribution) -> dict[str, tuple[float, str]]:
    if not found.count:
        return {}
    if key in _RATES:
        return {key: (found.mean, _RATES[key])}
    name, unit = _LATENCIES[key]
    chosen = {"mean": found.mean, "median": found.median, "p99": found.percentiles.p99}
    return {f"{statistic}_{name}": (value, unit) for statistic, value in chosen.items()}


def _settings(fields: dict[str, Any], step: int) -> Parameters:
    found = {name: _find(fields, places) for name, places in _PLACES.items()}
    # A sweep's rates come from what it measured, so they differ in every run.
    if found.pop("profile") == "sweep" and found["rate"] is not None:
        found |= {"rate": None, "sweep_step": step}
    return {name: value for name, value in found.items() if isinstance(value, str | int | float)}


def _find(fields: dict[str, Any], places: list[str]) -> Any:
    for place in places:
        value: Any = fields
        for key in place.split("."):
            if isinstance(value, list):
                value = {"0": value[0]} if value else None
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _recognises(file: ResultFile) -> bool:
    return _find(file.document, ["benchmarks.0.metrics.request_latency"]) is not None and (
        isinstance(file.document["benchmarks"], list)
    )


IMPORTER = Importer(NAME, _recognises, _read)
