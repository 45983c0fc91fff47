"""Reads the results of load tests of servers: vLLM's serving benchmark, guidellm and Locust.

vLLM's come from ``vllm bench serve --save-result``. Locust's are the ``NAME_stats.csv`` of
``--csv``, or the output of ``--json``. Generated text is never stored, and a load in which no
request succeeded is a failure.
"""

import json
import re
from bisect import bisect_right
from itertools import accumulate
from typing import Any

from pydantic import BaseModel, Field, RootModel

from nightbench.errors import InputError
from nightbench.formats.tables import read_table
from nightbench.history.importers.metadata import names_the_run, read_commit
from nightbench.history.importers.results import (
    NO_VALUE,
    Amount,
    Importer,
    Missing,
    ResultFile,
    Results,
    parse,
)
from nightbench.history.records import UtcTime, with_setting
from nightbench.model import Parameters

_VLLM = "vLLM"
_VLLM_BENCHMARK = "vllm"
_LATENCY = re.compile(r"((?:mean|median|p[\d.]+)_\w+)_ms")
_UNITS = {
    "duration": "s",
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
    "input_throughput": "tokens/s",
    "output_throughput": "tokens/s",
    "total_token_throughput": "tokens/s",
}
_LOAD = re.compile(r"num_prompts|request_rate|burstiness|max_concurrency|best_of|ramp_up_\w+")
_NO_SETTING = re.compile(
    r"endpoint_type|tokenizer_id|completed|failed|std_\w+_ms|total_(input|output)_tokens"
    r"|max_output_tokens_per_s|max_concurrent_requests|rtfx"
)
# What release 346c534 left out of the parameters.
_LEFT_OUT_BY_RELEASE = re.compile(
    r"(?i:(^|[_-])(date|time|timestamp|version|commit|sha|run|build|job))"
    r"|^(endpoint_type|tokenizer_id|completed|failed|std_\w+|total_\w+)$"
)


class _VllmFile(BaseModel):
    date: str = ""
    completed: int = Field(ge=0, le=10**12)
    failed: int | None = Field(None, ge=0, le=10**12)
    num_prompts: int = Field(0, ge=0, le=10**12)
    commit: str | None = None


_VllmValues = RootModel[dict[str, float | None]]


def _read_vllm(source: ResultFile) -> list[Results]:
    stated = _vllm_settings(source.document)
    parameters = {
        key: value
        for key, value in (stated | _sweep_settings(source.document)).items()
        if not (_NO_SETTING.fullmatch(key) or names_the_run(key, str(value)))
    }
    results = _vllm_run(source, parameters)
    read_commit(source, source.document, results)
    results.as_released = _vllm_run(
        source, {key: stated[key] for key in stated if not _LEFT_OUT_BY_RELEASE.search(key)}
    )
    return [results]


def _vllm_run(source: ResultFile, parameters: Parameters) -> Results:
    file = source.parse(_VllmFile, _VLLM)
    date = re.sub(r"^(\d{8})-(\d{6})$", r"\1T\2", file.date)
    results = Results(_VLLM, source.time(date, "date"), file.commit)
    results.setting = parameters
    if not file.completed:  # It writes zeros then, which would look like a fast server.
        results.fail(_VLLM_BENCHMARK, with_setting("no request succeeded", parameters))
        return results
    metrics = {key: found for key in source.document if (found := _vllm_metric(key))}
    stated = {key: source.document[key] for key in metrics}
    for key, value in parse(_VllmValues, stated, source.path, _VLLM).root.items():
        metric, unit = metrics[key]
        if value is not None:
            results.add_value(_VLLM_BENCHMARK, metric, value, unit, parameters=parameters)
        elif metric != "request_goodput":  # That is null without --goodput.
            results.missing.append(Missing(_VLLM_BENCHMARK, metric))
    failed = max(0, file.num_prompts - file.completed) if file.failed is None else file.failed
    share = failed / (failed + file.completed)
    results.add(_VLLM_BENCHMARK, "error_rate", "", [share], parameters=parameters)
    return results


def _vllm_metric(key: str) -> tuple[str, str] | None:
    """Return a key's metric name and unit, if it is a metric. Some keys end with a colon."""
    if latency := _LATENCY.fullmatch(key):
        return latency[1], "ms"
    name = key.rstrip(":")
    return (name, _UNITS[name]) if name in _UNITS else None


def _vllm_settings(document: dict[str, Any]) -> Parameters:
    """Return the load, the model, and what ``--metadata`` added, which is always text."""
    return {
        key: "inf" if value == float("inf") else value
        for key, value in document.items()
        if isinstance(value, str) or (_LOAD.fullmatch(key) and isinstance(value, int | float))
        if not _vllm_metric(key)
    }


def _sweep_settings(document: dict[str, Any]) -> Parameters:
    """Return the settings that ``vllm bench sweep`` appends after the key ``run_number``."""
    keys = list(document)
    if "run_number" not in keys or keys == sorted(keys):
        return {}
    return {
        key: value if isinstance(value, str | int | float) else json.dumps(value)
        for key, value in list(document.items())[keys.index("run_number") :]
        if value is not None and not _vllm_metric(key)
    }


VLLM = Importer(
    f"{_VLLM}'s serving benchmark",
    lambda file: file.has("completed", "request_throughput"),
    _read_vllm,
)


_GUIDELLM = "guidellm"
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


class _GuidellmBenchmark(BaseModel):
    start_time: UtcTime | None = None
    metrics: dict[str, Any]


class _GuidellmFile(BaseModel):
    benchmarks: list[_GuidellmBenchmark]


def _read_guidellm(source: ResultFile) -> list[Results]:
    benchmarks = source.parse(_GuidellmFile, _GUIDELLM).benchmarks
    results = Results(_GUIDELLM, time=benchmarks[0].start_time)
    for step, benchmark in enumerate(benchmarks):
        fields = source.document["benchmarks"][step] | {"file": source.document}
        parameters = _guidellm_settings(fields, step)
        name = results.distinct(_GUIDELLM, parameters)
        totals = parse(_Totals, _find(fields, _TOTALS), source.path, _GUIDELLM)
        if not totals.successful:
            results.fail(name, f"no request succeeded in benchmark {step + 1}")
            continue
        values = {"error_rate": (totals.errored / (totals.errored + totals.successful), "")}
        for key in [*_LATENCIES, *_RATES]:
            if benchmark.metrics.get(key):
                metric = parse(
                    _Metric, benchmark.metrics[key], source.path, f"{_GUIDELLM} for {key}"
                )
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


def _guidellm_settings(fields: dict[str, Any], step: int) -> Parameters:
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


def _is_guidellm(file: ResultFile) -> bool:
    return _find(file.document, ["benchmarks.0.metrics.request_latency"]) is not None and (
        isinstance(file.document["benchmarks"], list)
    )


GUIDELLM = Importer(_GUIDELLM, _is_guidellm, _read_guidellm)


_LOCUST = "Locust"
_TIME_COLUMNS = {
    "Median Response Time": "median_response_time",
    "Average Response Time": "mean_response_time",
    "95%": "p95_response_time",
    "99%": "p99_response_time",
}
_REQUIRED = ["Name", "Request Count", "Failure Count", "Requests/s"]


class _Endpoint(BaseModel):
    name: str
    method: str | None = None
    num_requests: Amount
    num_failures: Amount
    total_response_time: Amount
    response_times: dict[Amount, Amount]
    """How many requests took each number of milliseconds."""
    start_time: Amount = 0
    last_request_timestamp: Amount | None = None


def _read_locust(source: ResultFile) -> list[Results]:
    results = Results(_LOCUST)
    if source.document:
        _read_endpoint(source.parse(_Endpoint, _LOCUST), results)
    elif source.has_columns(*_REQUIRED):
        _read_locust_table(source, results)
    else:
        raise InputError(
            "this is Locust's log of one run, second by second",
            path=source.path,
            remedy="Give the file beside it whose name ends in _stats.csv.",
        )
    return [results]


def _read_locust_table(source: ResultFile, results: Results) -> None:
    columns = dict.fromkeys(["Type", *_REQUIRED, *_TIME_COLUMNS], ())
    for row in read_table(source.path, columns, _REQUIRED):
        name = results.distinct(f"{row.text('Type')} {row.text('Name')}".strip())
        if _add_errors(results, name, row.number("Request Count"), row.number("Failure Count")):
            results.add_value(name, "requests_per_second", row.number("Requests/s"), "requests/s")
            for column, metric in _TIME_COLUMNS.items():
                if row.text(column).lower() not in NO_VALUE:
                    results.add_value(name, metric, row.number(column), "ms")
                elif column in row.cells:
                    results.missing.append(Missing(name, metric))


def _read_endpoint(endpoint: _Endpoint, results: Results) -> None:
    name = f"{endpoint.method or ''} {endpoint.name}".strip()
    if not _add_errors(results, name, endpoint.num_requests, endpoint.num_failures):
        return
    if (seconds := (endpoint.last_request_timestamp or 0) - endpoint.start_time) > 0:
        rate = endpoint.num_requests / seconds
        results.add_value(name, "requests_per_second", rate, "requests/s")
    times = sorted(endpoint.response_times)
    so_far = list(accumulate(endpoint.response_times[time] for time in times))
    if so_far and (timed := so_far[-1]) >= 1:
        results.add_value(name, "mean_response_time", endpoint.total_response_time / timed, "ms")
        # The ranks that Locust's own table shows.
        ranks = {"median": (timed - 1) // 2, "p95": int(timed * 0.95), "p99": int(timed * 0.99)}
        for statistic, rank in ranks.items():
            value = times[bisect_right(so_far, rank)]
            results.add_value(name, f"{statistic}_response_time", value, "ms")


def _add_errors(results: Results, name: str, requests: float, failures: float) -> bool:
    """Add the error rate. Return False if every request failed, which would look fast."""
    if not 0 <= failures < requests:
        results.fail(name, "no request succeeded")
        return False
    results.add_value(name, "error_rate", failures / requests, "")
    return True


def _is_locust(file: ResultFile) -> bool:
    if file.document:
        return file.has("num_requests", "response_times")
    return file.has_columns("Name", "Requests/s", "Failures/s")


LOCUST = Importer(_LOCUST, _is_locust, _read_locust)
