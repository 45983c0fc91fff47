"""``asv continuous`` on the same two commits as the gate."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# A line in a .pth file installs the commit, so asv pays for no build. It gets our packages too.
_INSTALL = (
    'python -c "import pathlib, site, sys; '
    "pathlib.Path(site.getsitepackages()[0], 'project.pth')"
    '.write_text(chr(10).join(sys.argv[1:]))"'
)
_ROW = re.compile(r"^\|\s*([-+x! ]?)\s*\|[^|]+\|[^|]+\|\s*(?:~?[\d.]+|n/a)\s*\|\s*(\S+)", re.M)


@dataclass(frozen=True)
class AsvResult:
    seconds: float
    compared: int
    slower: list[str]


def asv_continuous(repository: Path, suite: Path, base: str, head: str, folder: Path) -> AsvResult:
    """Run it with the gate's threshold, in ``folder``. Making its environment is not timed."""
    packages = " ".join(path for path in sys.path if path.endswith("site-packages"))
    settings = {
        "version": 1,
        "project": "project",
        "repo": str(repository),
        "branches": ["HEAD"],
        "benchmark_dir": str(suite),
        "environment_type": "virtualenv",
        "build_command": [],
        "uninstall_command": [],
        "install_command": [f"{_INSTALL} {{build_dir}} {{build_dir}}/src {packages}"],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "asv.conf.json").write_text(json.dumps(settings))
    # Its note of the machine stays out of the user's home, and pip keeps the user's settings.
    pip_settings = os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")
    environment = os.environ | {"HOME": str(folder), "XDG_CONFIG_HOME": pip_settings}

    def asv(*arguments: str) -> str:
        command = [sys.executable, "-m", "asv", *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    asv("machine", "--yes")
    asv("setup")
    began = time.monotonic()
    printed = asv("continuous", "--factor=1.05", "--no-only-changed", base, head)
    seconds, rows = time.monotonic() - began, _ROW.findall(printed)
    if not rows:
        raise SystemExit(f"asv compared nothing:\n{printed}")
    return AsvResult(seconds, len(rows), [name for mark, name in rows if mark == "+"])
