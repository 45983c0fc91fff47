"""The three assets, here and on a compute node."""

import json
import shutil

import pytest

from nightbench.clusters.slurm.service import Slurm
from nightbench.errors import InputError
from nightbench.graphs import steps
from nightbench.graphs.settings import GraphsSettings
from nightbench.history.store.history import History
from nightbench.runtime.machine import this_machine
from nightbench.steps import Step
from tests.support.running import materialize, metadata_of

pytestmark = pytest.mark.slow


@pytest.fixture
def new_step(tmp_path):
    def make(name, source=None, **inputs):
        for folder in (name, f"{name}-state"):
            (tmp_path / folder).mkdir()
        return Step(tmp_path / name, inputs, tmp_path / f"{name}-state", source)

    return make


@pytest.fixture
def report_step(new_step, sample_dataset, tmp_path):
    shutil.copytree(sample_dataset, tmp_path / "built/dataset")
    return new_step("report", compact_dataset=tmp_path / "built")


def test_the_real_systems_from_files_to_history(real_data, home):
    assets = ["docking_systems", "compact_dataset", "compact_dataset_report"]
    result = materialize(assets, {"graphs": {"systems": str(real_data / "docking/systems")}})
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 5
    listed, built, report = (metadata_of(result, asset) for asset in assets)
    assert listed["poses"] == built["graphs"] == report["graphs"] == 157
    assert report["shards"] > 1
    assert sum("data:image/svg+xml" in str(value) for value in report.values()) == 2
    with History(home) as history:
        series = {found.metric: found for found in history.series()}
        assert set(series) == {"graphs_per_s", "p95_latency", "peak_memory", "bytes_per_graph"}
        assert [name for name, found in series.items() if not found.lower_is_better] == [
            "graphs_per_s"
        ]
        assert not series["peak_memory"].sample
        (point,) = history.points(series["bytes_per_graph"])
    assert point.value == built["size_bytes"] / 157


def test_without_settings_the_sample_is_used(new_step):
    listing = new_step("listing")
    source = steps.list_systems(listing, GraphsSettings()).source
    assert source.sample
    moved = listing.output.rename(listing.output.with_name("published"))
    step = new_step("building", source, docking_systems=moved)
    outcome = steps.build_compact_dataset(step, GraphsSettings())
    assert (outcome.numbers["graphs"], outcome.numbers["shards"]) == (160, 4)
    assert outcome.checks[0].passed
    assert sum(outcome.charts[0].traces[0].y) == 160


def test_an_incomplete_system_fails_the_check_unless_it_may_be_skipped(new_step, systems):
    (systems / "sample2/poses.sdf").unlink()
    settings = GraphsSettings(systems=str(systems))
    (check,) = steps.list_systems(new_step("strict"), settings).checks
    assert (check.passed, "sample2: there is no docked pose" in check.detail) == (False, True)
    listing, settings = new_step("lenient"), GraphsSettings(systems=str(systems), skip_bad=True)
    listed = steps.list_systems(listing, settings)
    step = new_step("building", listed.source, docking_systems=listing.output)
    built = steps.build_compact_dataset(step, settings)
    assert listed.checks[0].passed
    assert built.checks[0].passed
    assert (built.numbers["graphs"], built.numbers["skipped_systems"]) == (10, 1)
    shutil.rmtree(systems / "sample2")
    with pytest.raises(InputError, match="changed since they were listed"):
        steps.build_compact_dataset(step, settings)


def test_a_damaged_dataset_fails_the_check_and_records_nothing(report_step, monkeypatch):
    monkeypatch.setattr(steps, "run_in_child", lambda work: work())  # Torch is loaded already.
    (report_step.inputs["compact_dataset"] / "dataset/shard-00002.bin").unlink()
    outcome = steps.report_on_dataset(report_step, GraphsSettings(), None)
    (check,) = outcome.checks
    assert (check.passed, outcome.measurements) == (False, [])
    assert "shard-00002.bin" in check.detail


def test_on_a_compute_node(slurm_cluster, report_step, tmp_path):
    # The job's set-up finds out whether the submitter holds its measurement lock meanwhile.
    probe = 'flock --nonblock "$NIGHTBENCH_LOCK_DIR/lock" true || exit 9'
    slurm = Slurm(enabled=True, work_dir=str(tmp_path / "shared"), setup=[probe], cpus=3)
    outcome = steps.report_on_dataset(report_step, GraphsSettings(num_workers=0), slurm)
    report = json.loads((report_step.output / "smoke_report.json").read_text())
    assert outcome.checks[0].passed
    assert report["environment"]["slurm_job_id"] == outcome.facts["slurm_job_id"]
    assert report["slurm"]["node"] == outcome.facts["slurm_node"] != ""
    assert report["config"]["torch_threads"] == 3
    assert {measurement.machine.processor for measurement in outcome.measurements} == {
        this_machine().processor
    }
    assert list((tmp_path / "shared").iterdir()) == slurm_cluster.live_jobs() == []
