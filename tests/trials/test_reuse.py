"""A rerun takes over the trials that still hold, and replaces no other experiment's result."""

import logging
import os
import py_compile
import shutil
import sys
from pathlib import Path

import pytest

from nightbench.errors import NightbenchError
from nightbench.trials import read_trial_file
from nightbench.trials.design import Choice
from nightbench.trials.plan import load_design
from nightbench.trials.runner import Execution, run_experiment
from nightbench.trials.sources.model import ChangeFinder, Kind, source_of
from tests.support.trials import Study, without_timings

LAB = """
import os
SIZES = {sizes}

def measure(seed, size):
    with open("calls", "a") as calls:
        calls.write(f"{{size}}\\n")
    if size == 2 and os.path.exists("crash"):
        os._exit(3)
    from parts import model
    return {{"value": model.SCALE * size, "draw": seed}}

sweep = Experiment(measure, {{"size": SIZES}}, repetitions={repetitions})
"""


class Lab:
    def __init__(self, folder, write):
        self.folder, self._write = folder, write
        (folder / "parts").mkdir()
        self.set_scale(1)

    def set_scale(self, scale):
        (self.folder / "parts/model.py").write_text(f"SCALE = {scale}\n")

    def run(self, sizes=(1, 2), repetitions=2, seed=42, **options):
        """The result, and the sizes that the function was called with."""
        calls = self.folder / "calls"
        calls.write_text("")
        choice = self._write(LAB.format(sizes=list(sizes), repetitions=repetitions), seed=seed)
        execution = Execution(workers=1, retries=0)
        options.setdefault("keep_shards", False)
        result = run_experiment(choice, self.folder / "results", execution, **options)
        return result, sorted(map(int, calls.read_text().split()))


@pytest.fixture
def lab(tmp_path, team_module):
    return Lab(tmp_path, team_module)


def values(result):
    return [trial.metrics["value"] for trial in read_trial_file(result.path).trials()]


@pytest.mark.slow
def test_only_new_trials_run_and_the_result_is_that_of_a_whole_run(lab):
    first, calls = lab.run()
    assert (calls, first.reused) == ([1, 1, 2, 2], 0)
    assert lab.run()[1] == []
    wider, calls = lab.run(sizes=[0, 1, 2])
    assert (wider.path, calls, wider.reused) == (first.path, [0, 0], 4)
    longer, calls = lab.run(sizes=[0, 1, 2], repetitions=3, shards=2, keep_shards=True)
    assert calls == [0, 1, 2]
    pieced_together = without_timings(longer.path)
    again, calls = lab.run(sizes=[0, 1, 2], repetitions=3, shards=2, keep_shards=True, fresh=True)
    assert (len(calls), again.reused) == (9, 0)
    assert without_timings(again.path) == pieced_together


@pytest.mark.slow
@pytest.mark.parametrize("keep_shards", [True, False])
def test_an_edit_to_a_module_that_a_trial_imports_is_noticed(lab, caplog, keep_shards):
    lab.run(keep_shards=keep_shards)
    lab.set_scale(10)
    with caplog.at_level(logging.INFO):
        result, _ = lab.run(keep_shards=keep_shards)
    assert (values(result), result.reused) == ([10, 10, 20, 20], 0)
    assert "parts/model.py changed" in caplog.text


@pytest.mark.slow
def test_an_edit_of_the_same_size_within_a_second_is_not_hidden_by_bytecode(lab):
    lab.run()
    second_ns = 1_700_000_000 * 10**9
    files = [lab.folder / "lab.py", lab.folder / "parts/model.py"]
    for file in files:
        os.utime(file, ns=(second_ns, second_ns))
        os.utime(py_compile.compile(file), ns=(second_ns, second_ns + 1_000_000))
        file.write_text(file.read_text().replace("=2)", "=3)").replace("= 1", "= 7"))
        os.utime(file, ns=(second_ns, second_ns + 2_000_000))
    del sys.modules["lab"]
    result = run_experiment(Choice("lab:sweep", [str(lab.folder)]), lab.folder, Execution())
    assert values(result) == [7, 7, 7, 14, 14, 14]


def test_checkpoints_from_before_an_edit_are_dropped(lab):
    (lab.folder / "crash").touch()
    with pytest.raises(NightbenchError, match="exited with code 3"):
        lab.run()
    (lab.folder / "crash").unlink()
    lab.set_scale(10)
    assert values(lab.run()[0]) == [10, 10, 20, 20]


@pytest.mark.slow
def test_an_edit_during_the_run_is_warned_of_and_never_reused(team_module, tmp_path, caplog):
    (tmp_path / "helper.py").write_text("VALUE = 1\n")
    choice = team_module(
        "import helper, pathlib\n"
        "def measure(seed):\n"
        "    pathlib.Path('helper.py').write_text('VALUE = 22')\n"
        "    return {'value': helper.VALUE}\n"
        "sweep = Experiment(measure, repetitions=1)"
    )
    try:
        assert values(run_experiment(choice, tmp_path, Execution())) == [1]
        assert "helper.py changed after trials had read it" in caplog.text
        assert values(run_experiment(choice, tmp_path, Execution())) == [22]
    finally:
        sys.modules.pop("helper", None)


@pytest.mark.slow
def test_a_module_of_the_same_name_in_another_folder_is_other_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for value in (1, 2):
        (folder := tmp_path / str(value)).mkdir()
        (folder / "twin.py").write_text(
            "from nightbench.trials import Experiment\n"
            f"sweep = Experiment(lambda seed: {{'value': {value}}}, repetitions=1)"
        )
        choice = Choice("twin:sweep", [str(tmp_path), str(folder)])
        result = run_experiment(choice, tmp_path, Execution())
        del sys.modules["twin"]
        assert values(result) == [value]


@pytest.mark.slow
@pytest.mark.parametrize("keep_shards", [True, False])
def test_another_seed_or_grid_replaces_nothing(lab, caplog, keep_shards):
    results = lab.run(keep_shards=keep_shards)[0].path.parent
    before = {path: path.read_bytes() for path in results.glob("*.pb")}
    seeded, calls = lab.run(seed=7, keep_shards=keep_shards)
    assert (seeded.path.name, len(calls)) == ("lab_sweep_2_seed7.pb", 4)
    assert "lab_sweep_2.pb holds another experiment's trials" in caplog.text
    assert lab.run(seed=7, keep_shards=keep_shards)[0].path == seeded.path
    before[seeded.path] = seeded.path.read_bytes()
    for seed in (42, 7):
        narrower, calls = lab.run(sizes=[2], seed=seed, keep_shards=keep_shards)
        assert (values(narrower), calls) == ([2, 2], [])
    assert {path: path.read_bytes() for path in before} == before


def test_a_published_file_is_not_replaced(real_data, tmp_path):
    published = real_data / "trials/bent_4_16_100.pb"
    shutil.copyfile(published, tmp_path / published.name)
    result = run_experiment(Choice("bent"), tmp_path, Execution(workers=1), keep_shards=False)
    assert (result.path.name, result.reused) == ("bent_4_16_100_seed42.pb", 0)
    assert (tmp_path / published.name).read_bytes() == published.read_bytes()


@pytest.mark.slow
def test_a_built_in_experiment_grows_in_n(small_run, tmp_path):
    run_experiment(Choice("k_sparse", n_max=4, trials=5), tmp_path, Execution(workers=1))
    result = run_experiment(Choice("k_sparse", n_max=6, trials=5), tmp_path, Execution(workers=1))
    assert (result.reused, without_timings(result.path)) == (20, without_timings(small_run))


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["version1", "version1/with_sources"])
def test_shards_of_version_1_do_not_say_what_they_read_and_run_again(tmp_path, stored):
    study = Study.create(tmp_path)
    shutil.copytree(Path(__file__).parent / stored, tmp_path / "results")
    study.run("--num-shards", 2)
    study.assert_complete(repeats=0)
    assert "0 ran now, and 12 earlier. --fresh runs them all" in study.run("--num-shards", 2)
    assert "earlier" not in study.run("--fresh", "--workers", 1)
    assert len(study.calls()) == 24


@pytest.mark.parametrize(
    ("before", "other_module", "holds"),
    [
        ("s = Experiment(f, {'a': [1]})", "", True),
        ("s = trials.Experiment(function=f, repetitions=1)", "", True),
        ("N = 1\ngrid: dict = {'a': np.arange(N)}\ns = Experiment(f, grid)", "N = 0", True),
        ("s = Experiment(partial(f, rate=1))", "", False),
        ("s = Experiment(f, {'a': set_up(1)})", "", False),
        ("A = set_up(1)\ns = Experiment(f, {'a': A})", "", False),
        ("A = [1]\ndef f(seed, a): return max(A)\ns = Experiment(f, {'a': A})", "", False),
        ("def f(seed): return s.repetitions\ns = Experiment(f, repetitions=1)", "", False),
        ("A = [1]\ns = Experiment(f, {'a': A})", "from study import A", False),
        ("RATE = 1\ns = Experiment(f)", "", False),
    ],
)
def test_only_an_edit_to_the_grid_alone_leaves_trials_valid(tmp_path, before, other_module, holds):
    noted = []
    for name, text in {"study.py": before, "other.py": other_module}.items():
        (tmp_path / name).write_text(text)
        noted.append(source_of(Kind.CODE, name, [str(tmp_path)]))
    assert changed_files(noted, tmp_path) == []
    (tmp_path / "study.py").write_text(before.replace("1", "2"))
    assert changed_files(noted, tmp_path) == ([] if holds else ["study.py"])
    (tmp_path / "other.py").unlink()
    assert "other.py" in changed_files(noted, tmp_path)


def test_same_seeds_pair_the_cells(team_module):
    source = "sweep = Experiment(lambda seed, a: {}, {'a': [1, 2]}, 3, same_seeds=True)"
    design = load_design(team_module(source))
    seeds = [design.seed(place) for place in range(6)]
    assert seeds[:3] == seeds[3:]
    assert len(set(seeds)) == 3


def changed_files(sources, folder):
    return ChangeFinder([str(folder)], sys.executable).changed(sources)
