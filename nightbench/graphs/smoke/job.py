"""The smoke test as a job on a compute node: ``python -m ... FOLDER``."""

import sys
from pathlib import Path

from pydantic import BaseModel

from nightbench.formats.atomic import write_text
from nightbench.graphs.smoke.options import SmokeOptions
from nightbench.graphs.smoke.report import run_smoke_test
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.machine import this_machine

PURPOSE = "the smoke test of a compact dataset"
REQUEST = "request.json"
REPORT = "smoke_report.json"
MACHINE = "machine.json"


class Request(BaseModel):
    compact: Path
    options: dict[str, bool | int | float]
    """Only those that were set, since the node has its own default for the threads."""


def run_job(folder: Path) -> None:
    request = Request.model_validate_json((folder / REQUEST).read_bytes())
    with measurement_lock(PURPOSE):
        run_smoke_test(
            request.compact, folder / REPORT, SmokeOptions.model_validate(request.options)
        )
    write_text(folder / MACHINE, this_machine().model_dump_json())


if __name__ == "__main__":
    run_job(Path(sys.argv[1]))
