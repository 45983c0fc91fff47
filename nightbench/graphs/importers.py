"""Reads the report of ``graphs smoke`` into the history."""

from typing import Any, Literal

from pydantic import BaseModel

from nightbench.history.importers.results import Amount, Importer, ResultFile, Results, parse
from nightbench.history.records import UtcTime
from nightbench.model import Parameters

_SMOKE = "graphs smoke"
_LOADERS = ("cross_shard_dataloader", "multiworker_dataloader")


class _Latency(BaseModel):
    median_ms: Amount


class _Probe(BaseModel):
    latency: _Latency
    graphs_per_s: Amount | None = None
    num_workers: int | None = None
    batch_size: int | None = None


class _Dataset(BaseModel):
    num_graphs: int
    method: str | None = None


class _SmokeReport(BaseModel):
    status: Literal["passed", "failed"]
    started_utc_epoch_s: UtcTime
    error: Any = None


class _SmokeProbes(BaseModel):
    dataset: _Dataset
    direct_cross_shard: _Probe
    direct_random: _Probe
    repeated_access: _Probe
    cross_shard_dataloader: _Probe | None = None
    multiworker_dataloader: dict[str, Any] | None = None
    """This section is missing or empty if the test ran without workers."""


def _read(file: ResultFile) -> list[Results]:
    content, path = file.document, file.path
    report = parse(_SmokeReport, content, path, _SMOKE)
    results = Results(_SMOKE, time=report.started_utc_epoch_s)
    if report.status == "failed":
        results.fail("graphs", str(report.error or "the smoke test failed"))
        return [results]
    probes = parse(_SmokeProbes, content, path, _SMOKE)
    dataset: Parameters = probes.dataset.model_dump(exclude_none=True)
    for name in ("direct_cross_shard", "direct_random", "repeated_access"):
        seconds = getattr(probes, name).latency.median_ms / 1e3
        results.add(f"graphs.{name}", "latency", "s", [seconds], parameters=dataset)
    for name in _LOADERS:
        if (content.get(name) or {}).get("graphs_per_s") is not None:
            loader = parse(_Probe, content[name], path, _SMOKE)
            shape = loader.model_dump(include={"num_workers", "batch_size"}, exclude_none=True)
            results.add(
                f"graphs.{name}",
                "graphs_per_second",
                "1/s",
                [loader.graphs_per_s or 0.0],
                lower_is_better=False,
                parameters=dataset | shape,
            )
    return [results]


IMPORTERS = [Importer(_SMOKE, lambda file: file.has("status", "started_utc_epoch_s"), _read)]
