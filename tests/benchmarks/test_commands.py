import shlex
import signal
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.benchmarks.launch import MAX_OUTPUT_BYTES
from nightbench.runtime.shell import fill_command
from tests.support.services import wait_for

PYTHON = f"{shlex.quote(sys.executable)} -S"
MIB = 2**20
AWKWARD = "a  b; touch hit $(touch hit) `touch hit` 'c' \"d\" \\ * {v} $HOME"


def values(measured):
    assert not measured.failures
    return {each.metric: each.value for each in measured.measurements}


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_set_up_warm_up_and_samples_run_in_order(measure, tmp_path, undisturbed):
    measured = measure(
        command="echo run{n} >> log",
        setup="echo setup{n} >> log",
        prepare="echo prepare >> log",
        parameters={"n": [1, 2]},
        warmup=1,
        repeats=2,
    )
    assert (tmp_path / "log").read_text().split() == [
        *["setup1", *["prepare", "run1"] * 3],
        *["setup2", *["prepare", "run2"] * 3],
    ]
    times = [each for each in measured.measurements if each.metric == "wall_time"]
    assert [(each.benchmark, each.parameters, len(each.samples)) for each in times] == [
        ("custom.demo", {"n": 1}, 2),
        ("custom.demo", {"n": 2}, 2),
    ]


@pytest.mark.parametrize(
    "command",
    [
        "printf %s {v}",
        'printf %s "{v}"',
        "printf %s '{v}'",
        'printf %s "$(printf %s {v})"',
        'printf %s "`printf %s {v}`"',
        ": \\' \"it's #\" '\"' $((1 << 2)); printf %s {v}",
        "# it's a comment\nprintf %s {v}",
        "cat <<END\n{v}\nEND",
        "cat <<-END | cat\n\t{v}\n\tEND",
        ": <<'END'\nit's {v}\nEND\nprintf %s {v}",
        'printf %s "$FROM_ENV"',
    ],
)
def test_a_parameter_stays_text(measure, tmp_path, command):
    values(
        measure(command=f"exec >out\n{command}", parameters={"v": AWKWARD}, env={"FROM_ENV": "{v}"})
    )
    assert (tmp_path / "out").read_text().removesuffix("\n") == AWKWARD
    assert not (tmp_path / "hit").exists()


def test_other_braces_are_left_alone(measure, tmp_path):
    command = "n=own; echo ${n} {n} $(({n} + 1)) {flag} $# | awk '{print}' > out"
    values(measure(command=command, parameters={"n": 2, "flag": True}))
    assert (tmp_path / "out").read_text() == "own 2 3 true 0\n"


@pytest.mark.slow
@given(st.text("'\"`$(){}\\#<E \n", max_size=30))
def test_any_command_without_a_placeholder_is_unchanged(command):
    assert fill_command(command, {"v": 1}) == command


def test_a_failing_parameter_set_loses_no_other(measure):
    measured = measure(command="echo because; exit {code}", parameters={"code": [3, 0]})
    assert {each.parameters["code"] for each in measured.measurements} == {0}
    assert [each.message for each in measured.failures] == [
        "demo (code=3): the command exited with code 3: because"
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"command": "no-such-program"}, "not found"),
        ({"command": "echo 'unclosed"}, "exited with code 2"),
        ({"command": "kill -9 $$"}, "was killed by SIGKILL"),
        ({"command": "true", "setup": "false"}, "the set-up exited with code 1"),
        ({"command": "true", "prepare": "sleep 600", "timeout_s": 0.2}, "time limit of 0.2 s"),
        ({"command": "echo $DEMO_TOKEN; false"}, "code 1: ***"),
    ],
)
def test_a_failure_says_why(measure, monkeypatch, table, message):
    monkeypatch.setenv("DEMO_TOKEN", "not-for-the-log")
    (failure,) = measure(**table).failures
    assert message in failure.message


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'exit 3' | cat",
        "sh -c 'exit 3' | cat; true",
        "sh -c 'exit 3' | cat && true",
        "sh -c 'exit 3'\ntrue",
        "true | sh -c 'exit 3' | cat # why",
        "cd . && (sh -c 'exit 3' | cat)",
        "count=$(sh -c 'exit 3' | wc -l)",
        "for n in 1 2; do sh -c 'exit 3' | cat; done",
        "true | sh -c 'exit 3'",
    ],
)
def test_a_crash_within_a_command_is_a_failure(measure, command):
    (failure,) = measure(command=command).failures
    assert "exited with code 3" in failure.message


@pytest.mark.parametrize(
    "command",
    [
        "yes | head -n 1; touch ran",
        "yes | head -n 1 && touch ran",
        'first=$(yes | head -n 1); test "$first" = y; touch ran',
        "false || touch ran",
        "false | cat || touch ran",
        "if echo a | grep -q b; then exit 1; fi; touch ran",
        "{ false || true; } | cat > ran",
        "false || test $? = 1 && echo | cat > ran",
    ],
)
def test_a_failure_that_the_command_expects_is_none(measure, tmp_path, command):
    values(measure(command=command))
    assert (tmp_path / "ran").exists()


def test_a_command_that_leaves_its_results_unwritten_shows_its_output(measure):
    (failure,) = measure(command="echo timing is off; : {results}").failures
    assert failure.message.endswith("wrote nothing to {results}: timing is off")


SPAWN = "sleep 600 & echo $! >> pids; (setsid sleep 600 & echo $! >> pids); echo $$ >> pids"


@pytest.mark.slow
@pytest.mark.parametrize("hangs", [True, False])
def test_no_child_or_daemon_outlives_its_command(measure, tmp_path, hangs):
    command = f"trap '' INT TERM; {SPAWN}" + "; wait" * hangs
    measured = measure(command=command, timeout_s=2 if hangs else 60)
    assert ["time limit" in each.message for each in measured.failures] == [True] * hangs
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert len(pids) >= 3
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGHUP])
def test_a_command_and_its_daemon_die_with_nightbench(tmp_path, how):
    daemon = "(env -i setsid sleep 600 & echo $! > new)"
    script = (
        "import os; from nightbench.benchmarks.launch import launched\n"
        f"with launched('{daemon}; sleep 600 & echo $! $$ >> new; mv new pids; wait',"
        " what='', folder='.', environment=os.environ, timeout_s=600) as launch:\n"
        "    launch.go(); launch.finish()"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as process:
        wait_for((tmp_path / "pids").exists, "the command")
        process.send_signal(how)
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    wait_for(lambda: not any(map(is_running, pids)), "the command's end")


def test_endless_output_does_not_fill_the_disk(measure):
    flood = f"head -c {MAX_OUTPUT_BYTES + 1} /dev/zero"
    values(measure(command=f"{flood}; while [ -s /dev/stdout ]; do sleep 0.1; done", timeout_s=60))


def test_memory_is_the_commands_own(measure):
    assert psutil.Process().memory_info().rss > 30 * MIB
    assert values(measure(command="/bin/true"))["peak_memory"] < 6 * MIB
    brief_peak = values(measure(command=f"{PYTHON} -c 'b\"x\" * {60 * MIB}'"))["peak_memory"]
    assert 60 * MIB < brief_peak < 85 * MIB


@pytest.mark.slow
def test_processes_side_by_side_add_up(measure, tmp_path):
    (tmp_path / "hold.py").write_text(
        "import os, sys, time\n"
        f"held = b'x' * {40 * MIB}\n"
        "while time.process_time() < 0.1: pass\n"
        "os.makedirs(sys.argv[1], exist_ok=True)\n"
        "while not (os.path.exists('a') and os.path.exists('b')): time.sleep(0.01)\n"
        "time.sleep(1)\n"
    )
    measured = values(measure(command=f"{PYTHON} hold.py a & {PYTHON} hold.py b; wait"))
    assert measured["peak_memory"] > 80 * MIB
    assert measured["cpu_time"] >= 0.19
    assert measured["wall_time"] >= 1
