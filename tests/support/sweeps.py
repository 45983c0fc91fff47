"""Sets up and reads sweeps, for the tests of scaling."""

import json

from nightbench.cells.locations import StoragePath
from nightbench.cells.scaling.results import read_results
from nightbench.cells.scaling.sweep import run_sweep
from nightbench.clusters.dataproc import DataprocClusters
from nightbench.settings.loading import home_folder, load_settings
from tests.support.dataproc.server import BUCKET

# A test steers it with files named like "fail-4-20": an action, the cores and the rows.
_STEERED_SCRIPT = """
import re, sys, time
from pathlib import Path

orders = Path({orders!r})
job = "-".join(re.search(r"cores=(\\d+)/input=(\\d+)", sys.argv[2]).groups())
with (orders / "started").open("a") as started:
    print(job, file=started)
while (orders / f"hang-{{job}}").exists():
    time.sleep(0.02)
if (orders / f"slow-{{job}}").exists():
    time.sleep(float((orders / f"slow-{{job}}").read_text()))
if (orders / f"fail-{{job}}").exists():
    raise MemoryError("the matrix does not fit")
"""


def write_settings(path, **tables):
    def value(item):
        if isinstance(item, dict):
            return (
                "{" + ", ".join(f'"{key}" = {value(member)}' for key, member in item.items()) + "}"
            )
        return json.dumps(item, default=str)

    lines = []
    for name, table in tables.items():
        lines += [f"[{name}]", *(f"{key} = {value(item)}" for key, item in table.items())]
    path.write_text("\n".join(lines))
    return path


def sweep(config, **options):
    settings = load_settings(config)
    return run_sweep(
        settings.cells,
        DataprocClusters.if_enabled(settings.dataproc),
        home_folder() / "sweeps",
        **options,
    )


def outcomes(rows):
    """What became of each job, by its cores and rows."""
    return {
        (row.worker_cores, row.input_row_count): (
            "done" if row.success else "timed out" if row.timed_out else "failed"
        )
        for row in rows
    }


def saved_rows():
    """The rows in the latest results file, which may still be growing."""
    files = sorted(home_folder().glob("sweeps/results-*.csv"))
    return read_results(files[-1]) if files else []


class SteeredSweep:
    """A sweep of a user's script over 2 and 4 cores, and 10, 20 and 30 rows, on the stand-in."""

    def __init__(self, folder, cloud):
        self.folder, self._cloud = folder, cloud
        (folder / "started").touch()
        (folder / "team.py").write_text(_STEERED_SCRIPT.format(orders=str(folder)))
        for rows in (10, 20, 30):
            StoragePath.of(f"gs://{BUCKET}/in/{rows}.txt").write_bytes(b"counts")

    def order(self, action, cores, rows, detail=""):
        file = self.folder / f"{action}-{cores}-{rows}"
        file.write_text(str(detail))
        return file

    def started(self):
        return sorted((self.folder / "started").read_text().split())

    def config(self, dataproc=None, **cells):
        usual = {
            "worker_cores": [2, 4],
            "rows": [10, 20, 30],
            "script": "team.py",
            "input_template": f"gs://{BUCKET}/in/{{rows}}.txt",
        }
        return write_settings(
            self.folder / "nightbench.toml",
            cells=usual | cells,
            dataproc=self._cloud.settings(**(dataproc or {})),
        )

    def run(self, dataproc=None, **cells):
        return sweep(self.config(dataproc, **cells))
