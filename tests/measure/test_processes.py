import logging
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from nightbench.errors import InputError, NightbenchError
from nightbench.formats.text import read_text
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.processes import supervised
from nightbench.runtime.worker import run_in_child
from tests.support.services import wait_for

LOCKING = """
import logging, sys, time
from nightbench.runtime.locks import measurement_lock
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
with measurement_lock("the sweep"):
    print("holding")
    time.sleep(float(sys.argv[1]))
"""


def python(script, *arguments):
    return supervised([sys.executable, "-uc", script, *arguments], stdout=subprocess.PIPE)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_waiter_names_the_holder_and_goes_on_when_it_is_killed():
    with python(LOCKING, "600") as holder:
        assert holder.stdout.readline() == b"holding\n"
        with python(LOCKING, "0") as waiter:
            said = waiter.stdout.readline().decode()
            assert said == f"Waiting for process {holder.pid}, which is measuring the sweep\n"
            holder.kill()
            assert waiter.stdout.readline() == b"holding\n"


def test_the_holder_and_its_children_may_take_the_lock_again():
    with measurement_lock("outer"), measurement_lock("inner"), python(LOCKING, "0") as child:
        assert child.stdout.readline() == b"holding\n"


def test_leaving_the_block_ends_orphans_and_other_groups():
    script = "(sleep 600 & echo $!); setsid sleep 600 & echo $!; wait"
    with supervised(["sh", "-c", script], stdout=subprocess.PIPE) as shell:
        pids = [int(shell.stdout.readline()) for _ in range(2)]
        assert not any(map(is_gone, pids))
    wait_for(lambda: all(map(is_gone, pids)), "the children to end")


def test_children_die_with_a_killed_parent():
    script = """
from nightbench.runtime.processes import supervised
with supervised(["sh", "-c", "sleep 600 & echo $!; wait"]) as child:
    child.wait()
"""
    with python(script) as parent:
        grandchild = int(parent.stdout.readline())
        parent.kill()
        wait_for(lambda: is_gone(grandchild), "the grandchild to end")


def test_a_child_returns_its_result_and_its_log():
    assert run_in_child(os.getppid) == os.getpid()
    logged = []
    speak = partial(logging.getLogger("nightbench.test").warning, "%d left", 3)
    run_in_child(speak, on_log=lambda *line: logged.append(line))
    assert logged == [(logging.WARNING, "3 left")]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (partial(read_text, Path("absent.txt")), InputError, "absent.txt: cannot read"),
        (partial(int, "x"), NightbenchError, "ValueError: invalid literal"),
        (partial(signal.raise_signal, signal.SIGKILL), NightbenchError, "killed by SIGKILL"),
        (partial(sys.exit, 3), NightbenchError, "exited with code 3"),
    ],
)
def test_a_childs_failure_is_one_clear_error(call, kind, message):
    with pytest.raises(NightbenchError, match=message) as raised:
        run_in_child(call)
    assert raised.type is kind


def test_an_interrupted_parent_lets_the_child_clean_up():
    script = """
import logging, pathlib, time
log = logging.getLogger("nightbench.test")
try:
    log.info("working")
    time.sleep(600)
finally:
    log.info("cleaning up")
    pathlib.Path("cleaned").touch()
"""

    def interrupt(level, message):
        time.sleep(0.1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_in_child(partial(exec, script), on_log=interrupt)
    assert Path("cleaned").exists()
