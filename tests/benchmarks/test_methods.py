"""Each method on work that is bound by the CPU, and what auto must not hide."""

import shlex
import socket
import sys

import pytest

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.watching import watch
from nightbench.comparison import choosing, methods
from nightbench.errors import InputError
from nightbench.model import Benchmark
from nightbench.settings.benchmarks import BenchmarkSettings
from tests.support.comparisons import SPIN, compared, spinning

pytestmark = pytest.mark.slow

PYTHON = f"{shlex.quote(sys.executable)} -S"
FUNCTION = '[benchmarks.work]\nfunction = "lib:work"\n'
COMMAND = f"[benchmarks.work]\ncommand = '''{PYTHON} -c 'import lib; lib.work()' '''\n"
BOTH_FORMS = pytest.mark.parametrize("form", [FUNCTION, COMMAND], ids=["function", "command"])


@pytest.fixture(autouse=True)
def _short_samples(monkeypatch):
    monkeypatch.setattr(choosing, "_LONGEST_SAMPLE_S", 0.03)


@pytest.fixture
def difference(project):
    def difference(settings, before, after, **options):
        project.commit("Before", {"nightbench.toml": settings, "lib.py": before})
        project.commit("After", {"lib.py": after})
        comparison = compared(**options)
        assert not comparison.problems
        (found,) = comparison.differences
        return found

    return difference


def doing(*lines):
    return SPIN + "def work():\n" + "".join(f"    {line}\n" for line in lines)


@BOTH_FORMS
def test_more_work_is_found_together(difference, form):
    found = difference(form, spinning(500_000), spinning(1_500_000), rounds=None, method="together")
    assert (found.method, found.verdict, found.conclusive) == ("together", "slower", True)
    assert 1.5 < found.ratio[1] < 4


def test_auto_runs_plain_work_together_with_one_hash_seed_a_round(
    difference, tmp_path, monkeypatch
):
    # A shared host can halve its speed after the runs alone, which would look like a collision.
    monkeypatch.setattr(methods, "_MOST_INFLATION", 2 * methods._MOST_INFLATION)
    # A file for each process, since one that both wrote to would be a collision.
    note = f"open('{tmp_path}/%d.seed' % os.getpid(), 'w').write(os.environ['PYTHONHASHSEED'])"
    work = "import os\n" + doing("spin(500_000)") + note
    found = difference(FUNCTION, work, work, rounds=4)
    assert (found.method, found.notes) == ("together", ())
    seeds = [file.read_text() for file in tmp_path.glob("*.seed")]
    assert len(set(seeds)) == 5  # One more for the first runs, which are alone.
    assert all(seeds.count(seed) >= 2 for seed in seeds)


@BOTH_FORMS
def test_a_sleep_counts_together(difference, form):
    before, after = (doing("spin(300_000)", f"__import__('time').sleep({s})") for s in (0, 0.2))
    first, second = difference(form, before, after, method="together").medians
    assert second - first > 0.12


def test_the_work_of_a_pool_that_lives_on_counts(tmp_path):
    source = "import multiprocessing\npool = multiprocessing.Pool(1)\n"
    (tmp_path / "spinner.py").write_text(SPIN)
    (tmp_path / "lib.py").write_text(
        f"from spinner import spin\n{source}def work(): pool.apply(spin, [3_000_000])"
    )
    settings = BenchmarkSettings(function="lib:work", warmup=0)
    (watched,) = watch([(Case(Benchmark("work", settings, tmp_path), {}, tmp_path), 1)])
    assert watched.reading.sample.cpu_s > 0.03


@BOTH_FORMS
def test_work_on_several_cores_goes_by_turns(difference, monkeypatch, form):
    monkeypatch.setattr(choosing, "usable_cores", lambda: 2)
    imports = "import hashlib\nfrom concurrent.futures import ThreadPoolExecutor as Pool\n"
    hashing = "list(Pool({}).map(hashlib.blake2b, [bytes(2**24)] * 4))"
    found = difference(form, *(imports + doing(hashing.format(threads)) for threads in (2, 1)))
    assert found.method == "turns"
    # On a busy machine the second thread gains nothing, which must not clear its loss.
    assert ("less in parallel" if found.is_blind else "several cores") in found.notes[0]
    assert not found.is_blind or found.conclusive == (found.verdict == "slower")


def test_a_fixed_port_gets_a_right_verdict(difference):
    with socket.create_server(("127.0.0.1", 0)) as free:
        binding = f"with __import__('socket').create_server({free.getsockname()}):"
    before, after = (doing(binding, f"    spin({count})") for count in (300_000, 3_000_000))
    found = difference(FUNCTION, before, after, rounds=None)
    assert (found.method, found.verdict) == ("turns", "slower")
    assert "port" in found.notes[0]


@pytest.mark.parametrize(
    ("taking", "leaving", "reason"),
    [
        ("os.mkdir(SHARED)", "os.rmdir(SHARED)", "at once failed"),
        ("held = open(SHARED, 'w')", "held.close()", "both revisions write to"),
        ("held = os.open(os.path.dirname(SHARED), 0); flock(held, 2)", "os.close(held)", "hold"),
    ],
)
def test_copies_that_collide_fall_back_to_turns(difference, tmp_path, taking, leaving, reason):
    imports = f"import os\nfrom fcntl import flock\nSHARED = '{tmp_path}/shared'\n"
    work = imports + doing(taking, "spin(1_500_000)", leaving)
    found = difference(FUNCTION + "warmup = 0", work, work)
    assert found.method == "turns"
    assert reason in found.notes[0]


def test_waiting_goes_by_turns(difference):
    napping = doing("__import__('time').sleep(0.2)")
    assert "mostly waits" in difference(FUNCTION + "warmup = 0", napping, napping).notes[0]


def test_what_would_not_fit_twice_goes_by_turns(difference, monkeypatch):
    monkeypatch.setattr(choosing, "_available_bytes", lambda: 2**23)
    assert "memory twice" in difference(FUNCTION, spinning(10**5), spinning(10**5)).notes[0]


def test_what_is_slower_only_alone_is_found(difference, monkeypatch, tmp_path):
    (tmp_path / "met").mkdir()
    monkeypatch.setenv("MET", str(tmp_path / "met"))
    # It stands for work that suffers only when it has the caches to itself.
    is_beside = "sum(os.path.exists(f'/proc/{each}') for each in os.listdir(MET)) > 1"
    meeting = "import os\nMET = os.environ['MET']\nopen(f'{MET}/{os.getpid()}', 'w')\n"
    after = meeting + doing(f"spin(500_000 if {is_beside} else 2_500_000)")
    settings = FUNCTION + "threshold = 1\ncalls = 1"
    found = difference(settings, meeting + spinning(500_000), after, rounds=4)
    assert found.method == "turns"
    assert found.ratio[1] > 2


def test_two_percent_more_instructions_are_read_as_that(difference):
    found = difference(
        FUNCTION + "calls = 1",
        spinning(100_000),
        spinning(102_000),
        rounds=None,
        method="instructions",
        threshold=0.01,
    )
    assert (found.measurement.metric, found.verdict) == ("instructions", "slower")
    assert found.ratio[1] == pytest.approx(1.02, abs=0.001)


def test_children_are_counted_once(tmp_path):
    def count(command):
        settings = BenchmarkSettings(command=command)
        return Case(Benchmark("work", settings, tmp_path), {}, tmp_path).count_instructions().value

    loop = "n=0; while [ $n -lt 1000 ]; do n=$((n + 1)); done"
    once = count(loop)
    # A fork that kept its parent's count would make it four times.
    assert count(f"{loop}; ({loop}); sh -c '{loop}'") == pytest.approx(3 * once, rel=0.1)


def test_a_missing_valgrind_is_explained(project, monkeypatch):
    project.commit("Start", {"nightbench.toml": FUNCTION})
    monkeypatch.setattr("nightbench.benchmarks.counting.has_valgrind", lambda: False)
    with pytest.raises(InputError, match="apt install valgrind"):
        compared(method="instructions")


def test_an_open_answer_ends_at_the_budget_with_the_instruction_ratio(difference):
    loop = "n=0; while [ $n -lt 1000 ]; do n=$((n + 1)); done"
    settings = f"[benchmarks.work]\ncommand = '{loop}'\nbudget_s = 0.001\nthreshold = 0"
    # Three rounds of equal work nearly always leave it open.
    tries = (difference(settings, "", "", rounds=None) for _ in range(4))
    found = next(each for each in tries if not each.conclusive)
    assert len(found.first) == 3
    assert found.instruction_ratio == pytest.approx(1, abs=0.001)
