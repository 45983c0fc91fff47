"""Each method on real work, and what auto must not hide."""

import shlex
import socket
import sys
from pathlib import Path

import pytest

from nightbench.benchmarks import methods, process_runner
from nightbench.benchmarks.case import Case
from nightbench.benchmarks.reading import Reading
from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME
from nightbench.benchmarks.watching import watch
from nightbench.errors import InputError
from nightbench.measure import Sample
from nightbench.model import Benchmark
from nightbench.settings.benchmarks import BenchmarkSettings
from tests.support.comparisons import SPIN, compared, spinning
from tests.support.pairs import ratio, value

PYTHON = f"{shlex.quote(sys.executable)} -S"
FUNCTION = {"function": "lib:work"}
COMMAND = {"command": f"{PYTHON} -c 'import lib; lib.work()'"}
BOTH_FORMS = pytest.mark.parametrize("form", [FUNCTION, COMMAND], ids=["function", "command"])
slow = pytest.mark.slow


def doing(*lines, first=""):
    return f"{first}\n{SPIN}def work():\n" + "".join(f"    {line}\n" for line in lines)


@pytest.fixture
def last_round(pairs):
    def last_round(before, after, rounds=1, **table):
        pairs.write({"lib.py": before}, {"lib.py": after})
        (found,) = pairs.run(rounds, **table).values()
        assert not found.base.failures + found.head.failures
        return found

    return last_round


@slow
@BOTH_FORMS
@pytest.mark.parametrize("rounds", [1, 2])
def test_more_work_is_found_whichever_side_starts(last_round, form, rounds):
    count = 5_000 if form is FUNCTION else 400_000
    found = last_round(spinning(count), spinning(3 * count), rounds, method="together", **form)
    assert found.method == "together"
    assert 1.5 < ratio(found) < 4


@slow
def test_auto_runs_plain_work_together_with_one_hash_seed_a_round(last_round, tmp_path):
    note = f"open('{tmp_path}/%d.seed' % os.getpid(), 'w').write(os.environ['PYTHONHASHSEED'])"
    work = doing("spin(5_000)", first=f"import os\n{note}")
    found = last_round(work, work, 4, **FUNCTION)
    assert (found.method, found.notes) == ("together", [])
    seeds = [file.read_text() for file in tmp_path.glob("*.seed")]
    assert [seeds.count(seed) for seed in set(seeds)] == [2] * 4


@slow
@BOTH_FORMS
def test_a_sleep_counts_together(last_round, form):
    nap_s = 0.008 if form is FUNCTION else 0.2
    before, after = (doing("spin(50_000)", f"__import__('time').sleep({s})") for s in (0, nap_s))
    found = last_round(before, after, method="together", **form)
    assert value(found.head) - value(found.base) > 0.6 * nap_s


@slow
def test_a_slow_second_call_does_not_make_a_tiny_function_look_slower(last_round):
    source = (
        "import collections, time\nnaps = collections.deque([0, {}])\n"
        "def work(): naps and time.sleep(naps.popleft())"
    )
    found = last_round(source.format(0), source.format(0.005), **FUNCTION)
    assert ratio(found) < 1.5


@slow
def test_work_behind_a_cache_shows_in_the_first_call(last_round):
    cached = "import functools\n{}@functools.cache\ndef work(): spin({})"
    found = last_round(cached.format(SPIN, 50_000), cached.format(SPIN, 1_000_000), **FUNCTION)
    assert ratio(found) < 2
    assert ratio(found, FIRST_CALL_TIME) > 5


@slow
def test_one_slow_call_in_fifty_shows_in_the_mean(last_round):
    first = "import itertools\ncalls = itertools.count(1)"
    before, after = (
        doing(f"spin(30_000 if next(calls) % 50 else {rare})", first=first)
        for rare in (30_000, 3_000_000)
    )
    found = last_round(before, after, 2, **FUNCTION)
    assert ratio(found) < 1.5 < ratio(found, MEAN_TIME)


@slow
def test_the_work_of_a_pool_that_lives_on_counts(tmp_path):
    source = "import multiprocessing\npool = multiprocessing.Pool(1)\n"
    (tmp_path / "spinner.py").write_text(SPIN)
    (tmp_path / "lib.py").write_text(
        f"from spinner import spin\n{source}def work(): pool.apply(spin, [3_000_000])"
    )
    settings = BenchmarkSettings(function="lib:work", warmup=0)
    (watched,) = watch([(Case(Benchmark("work", settings, tmp_path)), 1)])
    assert watched.reading.sample.cpu_s > 0.03


@slow
@BOTH_FORMS
def test_work_on_several_cores_goes_by_turns(last_round, monkeypatch, form):
    monkeypatch.setattr(methods, "usable_cores", lambda: 2)
    imports = "import hashlib\nfrom concurrent.futures import ThreadPoolExecutor as Pool"
    hashing = "list(Pool({}).map(hashlib.blake2b, [bytes(2**24)] * 4))"
    found = last_round(*(doing(hashing.format(n), first=imports) for n in (2, 1)), **form)
    assert found.method == "turns"
    # On a busy machine the second thread gains nothing, which must not clear its loss.
    assert ("less in parallel" if found.may_hide_slowdown else "several cores") in found.notes[0]


@slow
def test_a_fixed_port_is_measured_by_turns(last_round):
    with socket.create_server(("127.0.0.1", 0)) as free:
        binding = f"with __import__('socket').create_server({free.getsockname()}):"
    before, after = (doing(binding, f"    spin({count})") for count in (30_000, 300_000))
    found = last_round(before, after, **FUNCTION)
    assert (found.method, "port" in found.notes[0]) == ("turns", True)
    assert ratio(found) > 3


@slow
@pytest.mark.parametrize(
    ("form", "taking", "leaving", "reason"),
    [
        (FUNCTION, "held = open(SHARED, 'w')", "held.close()", "both revisions write to"),
        (COMMAND, "held = open(SHARED, 'w')", "held.close()", "both revisions write to"),
        (COMMAND, "os.mkdir(SHARED)", "os.rmdir(SHARED)", "at once failed"),
        (COMMAND, "flock(held := os.open(os.path.dirname(SHARED), 0), 2)", "pass", "hold"),
    ],
)
def test_copies_that_collide_fall_back_to_turns(
    last_round, tmp_path, form, taking, leaving, reason
):
    first = f"import os\nfrom fcntl import flock\nSHARED = '{tmp_path}/shared'"
    work = doing(taking, "spin(1_000_000)", leaving, first=first)
    found = last_round(work, work, 4 if reason == "hold" else 1, warmup=0, **form)
    assert found.method == "turns"
    assert reason in found.notes[0]


@slow
def test_a_lock_taken_at_import_is_not_held_by_both(last_round, tmp_path):
    lock = f"flock(held := os.open('{tmp_path}', 0), LOCK_EX | LOCK_NB)"
    work = doing("spin(5_000)", first=f"import os\nfrom fcntl import *\n{lock}")
    found = last_round(work, work, **FUNCTION)
    assert (found.method, found.restarted) == ("turns", True)


@slow
def test_a_command_that_waits_goes_by_turns(last_round):
    assert "mostly waits" in last_round("", "", command="sleep 0.1", warmup=0).notes[0]


@slow
def test_what_would_not_fit_twice_goes_by_turns(last_round, monkeypatch):
    monkeypatch.setattr(methods, "_available_bytes", lambda: 2**23)
    assert "memory twice" in last_round(spinning(10), spinning(10), **FUNCTION).notes[0]


@slow
def test_a_system_that_hides_its_waits_goes_by_turns(last_round, monkeypatch):
    monkeypatch.setattr(process_runner, "can_watch", lambda: False)
    found = last_round(spinning(1_000), spinning(20_000), **FUNCTION)
    assert (found.method, ratio(found) > 3) == ("turns", True)


class Scripted(methods.Together):
    """Gives these times of the base and the head: in a round, and in runs alone."""

    def __init__(self, together, first_alone, later_alone):
        self._together, self._later = self._readings(together), self._readings(later_alone)
        super().__init__(self._readings(first_alone), start_up_s=0, is_careful=True)

    def _readings(self, times):
        return [Reading(Sample(time_s, time_s, 1, 0)) for time_s in times]

    def alone(self, case, side, core):
        return self._later[side]

    def _both(self, cases, number, core):
        return methods.in_turn(self._together, number)


@pytest.mark.parametrize(
    ("together", "first_alone", "later_alone", "reason"),
    [
        ((1.55, 1.55), (1, 1), (1, 1), None),
        ((1.65, 1.65), (1, 1), (1, 1), "hold each other up"),
        ((2, 2), (1, 1), (2, 2), None),  # The whole machine has become slower.
        ((1, 1), (1, 1.3), (1, 1.3), "slower alone"),
        ((1, 1), (1, 1.3), (1, 1), None),
        ((1, 1.3), (1, 1.3), (1, 1.3), None),
    ],
)
def test_rounds_are_checked_against_runs_alone(together, first_alone, later_alone, reason):
    method = Scripted(together, first_alone, later_alone)
    cases = [Case(Benchmark("work", BenchmarkSettings(**FUNCTION), Path()))] * 2

    def take_rounds():
        return [method.take_round(cases, number, core=0) for number in range(1, 5)]

    if reason:
        with pytest.raises(methods.UnsoundError, match=reason):
            take_rounds()
    else:
        assert {(value(base), value(head)) for base, head in take_rounds()} == {together}


@slow
def test_what_is_slower_only_alone_is_found(last_round, tmp_path):
    (tmp_path / "met").mkdir()
    # It stands for work that suffers only when it has the caches to itself.
    is_beside = "sum(os.path.exists(f'/proc/{pid}') for pid in os.listdir(MET)) > 1"
    meeting = f"import os\nMET = '{tmp_path}/met'\ndef meet(): os.mkdir(MET + f'/{{os.getpid()}}')"
    before = doing("spin(200_000)", first=meeting)
    after = doing(f"spin(200_000 if {is_beside} else 1_000_000)", first=meeting)
    found = last_round(before, after, 2, setup="lib:meet", calls=1, threshold=1, **FUNCTION)
    assert (found.method, found.restarted) == ("turns", True)
    assert ratio(found) > 2


@slow
def test_two_percent_more_instructions_are_read_as_that(last_round):
    counted = {"method": "instructions", "metrics": ["instructions"], "calls": 1}
    found = last_round(spinning(100_000), spinning(102_000), **counted, **FUNCTION)
    assert ratio(found, "instructions") == pytest.approx(1.02, abs=0.001)


@slow
def test_children_are_counted_once(tmp_path):
    def count(command):
        settings = BenchmarkSettings(command=command)
        return Case(Benchmark("work", settings, tmp_path)).count_instructions().value

    loop = "n=0; while [ $n -lt 1000 ]; do n=$((n + 1)); done"
    once = count(loop)
    # A fork that kept its parent's count would make it four times.
    assert count(f"{loop}; ({loop}); sh -c '{loop}'") == pytest.approx(3 * once, rel=0.1)


def test_a_missing_valgrind_is_explained(project, monkeypatch):
    project.commit("Start", {"nightbench.toml": '[benchmarks.work]\nfunction = "lib:work"\n'})
    monkeypatch.setattr("nightbench.benchmarks.counting.has_valgrind", lambda: False)
    with pytest.raises(InputError, match="apt install valgrind"):
        compared(base="HEAD", method="instructions")


@slow
def test_an_open_answer_ends_at_the_budget_with_the_instruction_ratio(project):
    loop = "n=0; while [ $n -lt 1000 ]; do n=$((n + 1)); done"
    settings = f"[benchmarks.work]\ncommand = '{loop}'\nbudget_s = 0.001\nthreshold = 0"
    project.commit("Start", {"nightbench.toml": settings})
    # Three rounds of equal work nearly always leave it open.
    tries = (compared(base="HEAD", rounds=None).results[0] for _ in range(4))
    found = next(result for result in tries if result.verdict == "inconclusive")
    assert len(found.base) == 3
    assert found.instruction_ratio == pytest.approx(1, abs=0.001)
