"""The tables, charts and measurements that the graphs assets report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nightbench.figures import Cell, Chart, Table, Trace
from nightbench.graphs.smoke import SmokeRun
from nightbench.graphs.store.reader import Reader
from nightbench.model import Measurement, Parameters
from nightbench.steps import Check, Outcome

_SAMPLED_GRAPHS = 1000
_LAST_RMSD_BIN = 10

_CHECK = "smoke_test_passes"
_MIB = 2**20
_STAGES = {
    "direct_cross_shard": "shard ends",
    "direct_random": "random",
    "repeated_access": "repeated",
    "cross_shard_dataloader": "batches",
    "multiworker_dataloader": "workers",
}
_PARAMETERS = ("num_random", "max_shards", "max_cached_shards", "strict")


@dataclass(frozen=True)
class GraphSample:
    rows: list[dict[str, Cell]]
    expanded_bytes_per_graph: float
    rmsds: list[float]


def sample_graphs(folder: Path) -> GraphSample:
    """Summarize evenly spaced graphs of a dataset, or all graphs of a small one."""
    reader = Reader(folder, max_cached_shards=1, strict=False)
    count = reader.manifest.n_graphs
    rows, sizes, rmsds = [], [], []
    for index in map(round, np.linspace(0, count - 1, min(count, _SAMPLED_GRAPHS))):
        (graph,) = reader.graphs([index])
        fields = graph.fields(lambda tensor: tensor.values, strict=False)
        shard, number = reader.locate(index)
        row: dict[str, Cell] = {
            "graph": index,
            "system": reader.shard(shard).origin(number)[0],
            "shard": shard,
            "nodes": graph.num_nodes,
            "edges": np.size(fields.get("edge_index", ())) // 2,
        }
        if reader.manifest.docking and "rmsd" in fields:
            rmsds.append(float(fields["rmsd"][0]))
            row["rmsd"] = rmsds[-1]
        rows.append(row)
        sizes.append(sum(getattr(value, "nbytes", 0) for value in fields.values()))
    return GraphSample(rows, float(np.mean(sizes)), rmsds)


def rmsd_chart(rmsds: list[float]) -> Chart:
    counts = np.bincount(np.minimum(rmsds, _LAST_RMSD_BIN).astype(int))
    bins = [f"{low}-{low + 1}" for low in range(_LAST_RMSD_BIN)] + [f"{_LAST_RMSD_BIN}+"]
    trace = Trace(label="poses", x=bins[: len(counts)], y=counts.tolist(), style="bars")
    return Chart(
        title="How far the poses are from the crystal",
        x_label="RMSD (Å)",
        y_label="poses",
        traces=[trace],
    )


def smoke_outcome(run: SmokeRun, built_with: Parameters) -> Outcome:
    report = run.report
    facts = {
        "status": report["status"],
        "host": report["environment"]["hostname"],
        **{f"slurm_{name.lower()}": value for name, value in run.slurm.items()},
    }
    if report["status"] != "passed":
        failed = Check(name=_CHECK, passed=False, detail=report["error"])
        return Outcome(facts=facts, checks=[failed], warnings=[report["error"]])
    dataset, reads = report["dataset"], report["direct_random"]
    numbers = {
        "graphs": dataset["num_graphs"],
        "shards": dataset["num_shards"],
        "graphs_per_s": reads["graphs_per_s"],
        "p95_latency_ms": reads["latency"]["p95_ms"],
        "peak_memory_mib": _peak_mib(report["resources_at_end"]),
        "bytes_per_graph": dataset["size"] / dataset["num_graphs"],
    }
    detail = "Every graph and batch that was read is as the manifest records it."
    return Outcome(
        numbers=numbers,
        facts=facts,
        tables=[_stage_table(report)],
        charts=[_latency_chart(report), *_memory_charts(report)],
        checks=[Check(name=_CHECK, passed=True, detail=detail)],
        measurements=_measurements(run, numbers, built_with),
    )


def _peak_mib(snapshot: dict[str, Any]) -> float:
    return float(snapshot["hwm_mib"] or snapshot["ru_maxrss_mib"])


def _measurements(
    run: SmokeRun, numbers: dict[str, float], built_with: Parameters
) -> list[Measurement]:
    parameters = {name: run.report["config"][name] for name in _PARAMETERS}
    metrics = [
        ("graphs_per_s", "graphs/s", numbers["graphs_per_s"]),
        ("p95_latency", "s", numbers["p95_latency_ms"] / 1000),
        ("peak_memory", "B", numbers["peak_memory_mib"] * _MIB),
        ("bytes_per_graph", "B", numbers["bytes_per_graph"]),
    ]
    return [
        Measurement(
            benchmark="graphs.smoke",
            metric=metric,
            unit=unit,
            samples=[value],
            lower_is_better=metric != "graphs_per_s",
            parameters=parameters | built_with,
            other_cpu_share=None if unit == "B" else run.other_cpu_share,
            machine=run.machine,
        )
        for metric, unit, value in metrics
    ]


def _stage_table(report: dict[str, Any]) -> Table:
    return Table.from_records(
        "Reads",
        (
            {
                "stage": label,
                "reads": report[key]["latency"]["count"],
                "median_ms": report[key]["latency"]["median_ms"],
                "p95_ms": report[key]["latency"]["p95_ms"],
                "graphs_per_s": report[key].get("graphs_per_s"),
                "rss_mib_delta": report[key]["resources"]["rss_mib_delta"],
                "major_faults": report[key]["resources"]["major_faults_delta"],
            }
            for key, label in _STAGES.items()
        ),
    )


def _latency_chart(report: dict[str, Any]) -> Chart:
    traces = [
        Trace(
            label=label,
            x=list(_STAGES.values()),
            y=[report[key]["latency"][f"{label}_ms"] for key in _STAGES],
            style="bars",
        )
        for label in ("median", "p95")
    ]
    return Chart(
        title="Latency",
        x_label="stage",
        y_label="ms for one graph or batch",
        traces=traces,
        log_y=True,
    )


def _memory_charts(report: dict[str, Any]) -> list[Chart]:
    start_mib = report["resources_at_start"]["rss_mib"]
    if start_mib is None:
        return []
    deltas = {"opened": report["dataset"]["initialization"]}
    deltas |= {label: report[key]["resources"] for key, label in _STAGES.items()}
    traces = [
        Trace(
            label=label,
            x=list(deltas),
            y=[delta[f"{figure}_mib_after"] - start_mib for delta in deltas.values()],
            style="bars",
        )
        for label, figure in (("resident", "rss"), ("peak so far", "hwm"))
    ]
    y_label = f"MiB above the {start_mib:.0f} of Python and torch"
    return [Chart(title="Memory", x_label="after stage", y_label=y_label, traces=traces)]
