import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import nightbench, nightbench_process


@pytest.mark.slow
def test_text_that_the_terminal_cannot_encode_is_escaped():
    Path("t.csv").write_text("name,value,unit,time\nsortë,0.00002,s,2026-03-01\n")
    nightbench("history", "import", "t.csv")
    listed = nightbench_process("history", "list", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert r"sort\xeb" in listed.stdout


@pytest.mark.parametrize("library", ["typer", "pydantic", "nightbench.history.review.assessment"])
def test_ctrl_c_at_start_up_prints_no_traceback(library):
    script = f"""
import signal, sys

def interrupt(event, details):
    if event == "import" and details[0] == {library!r}:
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt)
sys.argv = ["nightbench", "history", "list"]
from nightbench.cli import main
main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (130, "")
