"""The four assets in local processes, and the manual's examples."""

import csv
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from nightbench.settings.loading import Settings, load_settings
from nightbench.settings.slurm import SlurmSettings
from nightbench.steps import Step
from nightbench.trials import read_trial_file, steps
from nightbench.trials.workload import TrialsSettings
from tests.support.docs import code_blocks
from tests.support.running import materialize, metadata_of, nightbench
from tests.support.services import REPOSITORY
from tests.support.trials import Study

ASSETS = ["trial_specs", "trial_shards", "merged_trials", "trial_summary"]


def test_the_sample_runs_with_no_settings_and_reaches_the_history():
    result = materialize(ASSETS)
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 6
    summary = metadata_of(result, "trial_summary")
    assert (summary["data"], summary["trials"]) == ("generated sample data", 2000)
    assert 0.5 < summary["mean_correct"] < summary["mean_accepted"] < 0.8
    assert "data:image/svg+xml" in summary["k_sparse: correct (chart)"]
    listed = nightbench("history", "list", "--json").stdout
    assert all(name in listed for name in ["trials.throughput", "trials.estimates", "correct"])
    merged = metadata_of(materialize(["merged_trials"]), "merged_trials")
    assert (merged["trials"], merged["shards"]) == (2000, 4)
    specs = Path(metadata_of(result, "trial_specs")["folder"], "specs.csv").read_text()
    trials = read_trial_file(Path(merged["folder"], merged["file"])).trials()
    seeds = [int(row["seed"]) for row in csv.DictReader(specs.splitlines())]
    assert seeds == [trial.seed for trial in trials]


@pytest.mark.slow
def test_a_teams_module_is_found_beside_the_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Study.create(tmp_path, "raise", '[trials]\nexperiment = "study:sweep"\nshards = 2')
    settings = load_settings(tmp_path / "nightbench.toml").trials
    folders = {asset: tmp_path / asset for asset in ASSETS}

    def step(asset):
        folders[asset].mkdir()
        return Step(folders[asset], folders, tmp_path)

    specs = steps.plan_trials(step("trial_specs"), settings)
    del sys.modules["study"]
    shards = steps.run_trial_shards(step("trial_shards"), settings, None, {})
    steps.merge_trials(step("merged_trials"))
    summary = steps.summarize_trials(step("trial_summary"))
    assert not specs.source.sample
    assert "not recorded" in shards.warnings[0]
    assert (summary.numbers["trials"], summary.numbers["failed_trials"]) == (12, 1)
    assert "no convergence" in summary.warnings[0]


@pytest.mark.slow
def test_the_manuals_examples(capsys):
    study, reading = code_blocks("trials.md", "python")
    Path("darts.py").write_text(study)
    for block in code_blocks("trials.md", "sh"):
        for line in block.splitlines():
            _, *words = shlex.split(line, comments=True)
            nightbench(
                *(argument for word in words for argument in sorted(Path().glob(word)) or [word])
            )
    exec(reading, {})
    assert capsys.readouterr().out.startswith("scaling 60\n")


def test_the_documented_settings_are_valid_and_complete():
    example = (REPOSITORY / "deploy/settings/slurm.toml").read_text()
    for text in [example, *code_blocks("trials.md", "toml"), *code_blocks("slurm.md", "toml")]:
        Settings.model_validate(tomllib.loads(text))
    for page, table in [("trials.md", TrialsSettings), ("slurm.md", SlurmSettings)]:
        manual = (REPOSITORY / "docs" / page).read_text()
        assert [key for key in table.model_fields if f"`{key}`" not in manual] == []
