"""The folder that holds all of Nightbench's state. The scorer, installed alone, uses it too."""

import os
from pathlib import Path

from nightbench.formats.atomic import write_text

_USUAL_HOME = ".nightbench"


def home_folder() -> Path:
    """Return ``$NIGHTBENCH_HOME``, or else ``.nightbench`` in the current folder."""
    return Path(os.environ.get("NIGHTBENCH_HOME") or _USUAL_HOME).expanduser().resolve()


def keep_out_of_git(home: Path) -> None:
    """Make git ignore the usual home, which lies in the team's checkout."""
    if home.name == _USUAL_HOME:
        write_text(home / ".gitignore", "*\n")
