"""Reads the examples out of the manual, so that tests can run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.services import REPOSITORY


def code_blocks(page, language):
    """The fenced blocks of one language in a page of docs/, in order."""
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def shell(example, expect=0):
    """Run an example in bash, with this environment's commands. Return all that it printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", example], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr
