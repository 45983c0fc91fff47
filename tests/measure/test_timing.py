import subprocess
import sys

import pytest

from nightbench import measure
from nightbench.cores import usable_cores
from nightbench.errors import InputError
from nightbench.measure import Sample, Timing, take_sample, time_interleaved, time_work
from nightbench.runtime.machine import this_machine
from nightbench.runtime.processes import supervised

BURN = "import time\nwhile time.process_time() < 0.4: pass\n"


def quiet(wall_s):
    return Sample(wall_s, cpu_s=wall_s, peak_memory_bytes=1, other_cpu_s=0.0)


def disturbed(wall_s):
    return Sample(wall_s, cpu_s=wall_s, peak_memory_bytes=1, other_cpu_s=wall_s * 1000)


def script_samples(monkeypatch, samples):
    samples = iter(samples)
    monkeypatch.setattr(measure, "take_sample", lambda work: (work(), next(samples)))


def test_works_take_turns_after_a_warm_up_each_behind_its_set_up(monkeypatch):
    script_samples(monkeypatch, map(quiet, range(1, 9)))
    calls = []
    timings = time_interleaved(
        {"a": lambda: calls.append("a"), "b": lambda: calls.append("b")},
        repeats=3,
        set_ups={"a": lambda: calls.append("-")},
    )
    assert "".join(calls) == "-ab" + "-ab" + "b-a" + "-ab"
    assert [sample.wall_s for sample in timings["a"].samples] == [3, 6, 7]
    assert (timings["a"].median_s, timings["a"].spread_s) == (6, 1)


def test_a_disturbed_sample_is_taken_again(monkeypatch):
    script_samples(monkeypatch, [quiet(1), disturbed(9), quiet(1), quiet(1.05)])
    result = time_work("a", lambda: None, repeats=3, warmup=0)
    assert [sample.wall_s for sample in result.samples] == [1, 1.05, 1]
    assert result.warning is None


def test_an_unreliable_timing_says_why_and_what_to_try():
    assert "quieter hour" in Timing([disturbed(1), disturbed(1), quiet(1)]).warning
    wall, _, memory = Timing([quiet(1), quiet(2), quiet(3)]).measurements("x", {})
    assert "differ by 50%" in wall.warning
    assert (wall.samples, wall.value, memory.warning) == ([1, 2, 3], 2, None)


def test_no_repeats_is_refused():
    with pytest.raises(InputError, match="at least 1"):
        time_work("a", lambda: None, repeats=0)


@pytest.mark.slow
def test_an_ended_childs_time_and_memory_count():
    _, alone = take_sample(lambda: None)
    script = f"held = b'x' * 300_000_000\n{BURN}time.sleep(1)"
    _, sample = take_sample(lambda: subprocess.run([sys.executable, "-c", script], check=True))
    assert sample.cpu_s >= 0.38
    assert sample.peak_memory_bytes - alone.peak_memory_bytes > 250_000_000


def test_a_living_childs_time_counts():
    command = [sys.executable, "-uc", f"input()\n{BURN}print()\ninput()"]
    with supervised(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as worker:
        _, sample = take_sample(lambda: (worker.stdin.write(b"\n"), worker.stdout.readline()))
    assert sample.cpu_s >= 0.25


def test_a_strangers_time_is_noted_apart():
    # The shell ends at once, so the burner is no descendant of ours.
    detach = ["sh", "-c", '"$0" -c "$1" &', sys.executable, BURN]
    _, sample = take_sample(lambda: subprocess.run(detach, stdout=subprocess.PIPE, check=True))
    assert sample.other_cpu_s >= 0.2


def test_the_fingerprint_follows_the_hardware_alone():
    machine = this_machine()
    assert machine.cores == usable_cores()
    assert machine.versions["pytest"] == pytest.__version__
    assert machine.model_copy(update={"versions": {}}).fingerprint == machine.fingerprint
    assert machine.model_copy(update={"processor": "other"}).fingerprint != machine.fingerprint


def test_a_busy_machine_shows_in_the_sample_of_one_short_call():
    call = Sample(wall_s=1e-3, cpu_s=1e-3, peak_memory_bytes=1, other_cpu_s=0.04)
    assert "Other processes" in Timing([call]).warning
