"""``nightbench run``."""

from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.options import ConfigOption, JsonOption
from nightbench.runs import NIGHTLY_JOB, RunRequest, workload_job
from nightbench.workloads.declaration import BUILT_IN
from nightbench.workloads.registry import require_workloads

if TYPE_CHECKING:
    from nightbench.settings.loading import Settings

app = typer.Typer()

_WorkloadsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[WORKLOAD]...",
        help=f"Any of {', '.join(BUILT_IN)}, or another that is installed. "
        "Default: those of the nightly job.",
    ),
]
_BenchmarkOption = Annotated[
    list[str] | None,
    typer.Option(
        "--benchmark",
        metavar="NAME",
        help="Only this one of your benchmarks, or SUITE.MEMBER. It may be repeated.",
    ),
]


@app.command()
def run(
    workloads: _WorkloadsArgument = None,
    benchmark: _BenchmarkOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the workloads now, record the results and write the report."""
    from nightbench.cli.launcher import launch
    from nightbench.cli.run_summary import show_results
    from nightbench.settings.loading import home_folder, load_settings

    settings, home = load_settings(config), home_folder()
    launched = launch(_request(workloads or [], benchmark or [], settings), settings, home)
    raise typer.Exit(show_results(launched, settings, home, as_json))


def _request(workloads: list[str], benchmarks: list[str], settings: "Settings") -> RunRequest:
    from nightbench.benchmarks.declared import split_selection
    from nightbench.model import OWN_WORKLOAD

    if not (workloads or benchmarks):
        require_workloads(settings.schedule.workloads or [])
        return RunRequest(job=NIGHTLY_JOB)
    require_workloads(workloads)
    assets = {
        item.asset_name: {"only": list(item.only)} for item in split_selection(settings, benchmarks)
    }
    groups = {name for name in workloads if not (assets and name == OWN_WORKLOAD)}
    first, *others = groups | ({OWN_WORKLOAD} if assets else set())
    job = None if others else workload_job(first)
    return RunRequest(job=job, groups=sorted(groups), assets=assets)
