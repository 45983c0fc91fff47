"""The smoke command and its report."""

import json
import os
import random
import time

import pytest
import torch
from torch_geometric.data import Data

from nightbench.graphs import CompactGraphDataset, counters, loader, write_dataset
from nightbench.graphs.settings import SmokeOptions
from nightbench.graphs.smoke import default_report
from tests.support.graphs import smoke
from tests.support.running import nightbench

LATENCY = "count total_s mean_ms median_ms p95_ms min_ms max_ms"
MEMORY = "rss_mib hwm_mib ru_maxrss_mib children_ru_maxrss_mib"
COUNTS = """minor_faults major_faults self_user_cpu_s self_system_cpu_s children_minor_faults
    children_major_faults children_user_cpu_s children_system_cpu_s"""
TOTALS = "latency total_nodes total_edges graphs_per_s nodes_per_s resources"


def assert_keys(section, names):
    assert set(section) == set(names.split())


@pytest.mark.slow
def test_the_command_with_its_defaults(compact, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    printed = json.loads(nightbench("graphs", "smoke", "--compact", compact).stdout)
    assert_keys(printed, "status report num_graphs num_shards elapsed_s rss_mib hwm_mib")
    path = compact / "smoke_report_41.json"
    assert (printed["status"], printed["report"]) == ("passed", str(path))
    report = json.loads(path.read_text())
    assert report["config"] == {
        **{"compact": str(compact), "report": str(path), "num_random": 16, "max_shards": 0},
        **{"batch_size": 4, "num_workers": 2, "worker_timeout_s": 180, "max_batches": 8},
        **{"max_cached_shards": 2, "repeat_count": 3, "seed": 0, "torch_threads": 3},
        "strict": True,
    }
    assert report["environment"]["slurm_job_id"] == "41"
    assert report["environment"]["torch"] == torch.__version__
    assert_keys(report["dataset"], "num_graphs num_shards n_systems method size initialization")
    for when in ("start", "end"):
        names = f"monotonic_s {MEMORY} {COUNTS} read_bytes write_bytes"
        assert_keys(report[f"resources_at_{when}"], names)
    for name in ("direct_cross_shard", "direct_random"):
        assert_keys(report[name], f"indices samples {TOTALS}")
    for name in ("cross_shard_dataloader", "multiworker_dataloader"):
        names = "num_workers worker_timeout_s batch_size input_indices batches_tested graphs_tested"
        assert_keys(report[name], f"{names} batches {TOTALS}")
        names = "batch_number num_graphs num_nodes num_edges latency_ms"
        assert_keys(report[name]["batches"][0], names)
    assert_keys(report["repeated_access"]["latency"], LATENCY)
    assert set(report["repeated_access"]["resources"]) == {
        "elapsed_s",
        *(f"{name}_after" for name in MEMORY.split()),
        *(f"{name}_delta" for name in f"rss_mib read_mib write_mib {COUNTS}".split()),
    }
    workers = report["multiworker_dataloader"]
    assert (workers["batches_tested"], workers["graphs_tested"]) == (4, 15)
    assert workers["resources"]["children_minor_faults_delta"] > 0


def test_the_flags_choose_what_is_read(sample_dataset, tmp_path):
    flags = "--num-random 3 --seed 5 --max-shards 2 --batch-size 2 --max-batches 3 --repeat-count 4"
    report, _ = smoke(sample_dataset, tmp_path / "r.json", *flags.split(), "--num-workers", 0)
    chosen, boundaries = random.Random(5).sample(range(15), 3), [0, 4, 10, 14]
    assert report["shard_probe"] == {
        "selected_shards": [0, 2],
        "boundary_indices": boundaries,
        "all_shards_selected": False,
    }
    assert report["direct_random"]["indices"] == chosen
    assert report["repeated_access"]["index"] == chosen[0]
    assert report["repeated_access"]["latency"]["count"] == 4
    assert report["cross_shard_dataloader"]["input_indices"] == [0, 10]
    for_workers = chosen + [index for index in boundaries if index not in chosen]
    assert report["multiworker_dataloader"]["input_indices"] == for_workers[:6]
    graph, sample = (
        CompactGraphDataset(sample_dataset)[14],
        report["direct_cross_shard"]["samples"][3],
    )
    assert sample.pop("latency_ms") > 0
    assert sample == {
        **{"dataset_index": 14, "num_nodes": graph.num_nodes, "num_edges": graph.num_edges},
        **{"num_protein_nodes": graph.is_protein.sum(), "max_y_true": graph.y_true.max()},
        **{"shard_index": 2, "source_graph_index": 4, "system_id": "sample3"},
    }


@pytest.mark.parametrize(
    "flag",
    [
        *(f"--{name}=0" for name in ("num-random", "batch-size", "max-batches", "repeat-count")),
        *("--max-cached-shards=0", "--torch-threads=0", "--num-workers=-1", "--max-shards=-1"),
        *("--worker-timeout-s=-1", "--worker-timeout-s=nan"),
    ],
)
def test_a_count_out_of_range(sample_dataset, flag):
    done = nightbench("graphs", "smoke", "--compact", sample_dataset, flag, expect=2)
    assert f"Invalid value for '{flag.partition('=')[0]}'" in done.stderr


def test_converted_graphs_are_held_to_their_own_record(tmp_path):
    graphs = [Data(pos=torch.rand(3, 2), y=torch.tensor(float("nan")), name="a")] * 3
    write_dataset(graphs, tmp_path / "out")
    report, _ = smoke(tmp_path / "out", tmp_path / "r.json")
    assert report["direct_random"]["samples"][0]["max_y_true"] is None
    assert report["multiworker_dataloader"]["total_nodes"] == 9


def test_an_empty_dataset_fails(tmp_path):
    write_dataset([], tmp_path / "out")
    report, _ = smoke(tmp_path / "out", tmp_path / "r.json", expect=1)
    assert "the dataset is empty" in report["error"]


@pytest.mark.slow
def test_a_stuck_worker_fails_after_the_timeout(sample_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "shared_arrays", lambda plan: time.sleep(1.5))
    flags = ["--worker-timeout-s", 0.2, "--max-batches", 1]
    report, _ = smoke(sample_dataset, tmp_path / "r.json", *flags, expect=1)
    assert "timed out" in report["error"]
    assert report["cross_shard_dataloader"]["graphs_tested"] == 3


def test_a_missing_dataset_is_not_created_for_its_report(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "16")
    assert str(default_report(tmp_path / "typo")) == f"smoke_report_{os.getpid()}.json"
    assert SmokeOptions().torch_threads == 4


@pytest.mark.parametrize(("count", "rank"), [(1, 1), (16, 16), (20, 19), (21, 20), (100, 95)])
def test_p95_is_the_nearest_rank(count, rank):
    assert counters.latency(range(count, 0, -1))["p95_ms"] == 1000 * rank


def test_figures_that_the_system_cannot_give_are_null(monkeypatch):
    monkeypatch.setattr(counters, "_proc_numbers", lambda name: {})
    delta = counters.delta_since(counters.snapshot())
    assert delta["rss_mib_delta"] is delta["hwm_mib_after"] is delta["read_mib_delta"] is None
    assert delta["ru_maxrss_mib_after"] > 0
