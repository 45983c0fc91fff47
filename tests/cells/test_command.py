"""``nightbench cells recipe``, as a user runs and interrupts it."""

import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nightbench.cells import local_spark
from nightbench.cells.sample import sample_counts, write_sample
from nightbench.errors import NightbenchError
from tests.support.cells import assert_matches, dense_recipe, read_output, run
from tests.support.docs import code_blocks
from tests.support.running import nightbench
from tests.support.services import require_program, wait_for

pytestmark = pytest.mark.slow

# Stops between two passes, with its workers up and its scratch files written.
PAUSING_COMMAND = """
import time
from nightbench.cells.stores import Draft
from nightbench.cli import main

def pause(*arguments):
    open("paused", "w").close()
    time.sleep(600)

Draft.begin = pause
main()
"""


@pytest.fixture
def no_java(monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_without_java_asking_for_spark_says_what_to_install(store, no_java):
    done = nightbench("cells", "recipe", store, "out.zarr", "--engine", "spark", expect=2)
    assert "Install Java 17" in done.stderr
    assert list(Path().iterdir()) == []


def test_a_spark_that_cannot_start_gives_its_cause():
    require_program("java")
    config = {"spark.driver.memory": "much"}
    with pytest.raises(NightbenchError, match=r"did not start .*much"), local_spark(1, config):
        pass


def test_the_manuals_examples_run_and_without_java_fall_back_to_processes(no_java):
    write_sample(Path("counts.h5"), cells=200, genes=2000)
    expected = dense_recipe(sample_counts(200, 2000).toarray(), 1000)
    (command,) = code_blocks("cells.md", "sh")
    done = nightbench(*shlex.split(command)[1:], "--cores", 1)
    assert "(engine: processes," in done.stdout
    assert "ran in processes, without Spark" in done.stderr
    assert_matches(read_output("preprocessed.zarr"), expected)
    shutil.rmtree("preprocessed.zarr")
    for example in code_blocks("cells.md", "python"):
        exec(example, {})
    assert_matches(read_output("preprocessed.zarr"), expected)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("engine", "ending"),
    [("processes", signal.SIGINT), ("processes", signal.SIGKILL), ("spark", signal.SIGKILL)],
)
def test_an_interrupted_run_leaves_no_process_and_no_output(store, reference, engine, ending):
    require_program("java")
    arguments = ["cells", "recipe", store, "out.zarr", "--engine", engine, "--cores", "1"]
    with subprocess.Popen(
        [sys.executable, "-c", PAUSING_COMMAND, *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            wait_for(lambda: Path("paused").exists() or command.poll() is not None, "the pause")
            helpers = psutil.Process(command.pid).children(recursive=True)
        finally:
            command.send_signal(ending)
        assert b"Traceback" not in command.communicate()[1]
    assert helpers
    wait_for(lambda: all(map(has_ended, helpers)), "the workers to end")
    assert not Path("out.zarr").exists()
    assert_matches(run(store)[1], reference)
    assert sorted(path.name for path in Path().iterdir()) == ["out.zarr", "paused"]
