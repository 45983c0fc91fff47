"""Dagster's code server, where runs execute. It has no login, so it listens on Unix sockets alone.

``python -m dagster_project.server.code SOCKET`` starts it.
"""

import json
import logging
import runpy
import sys
import tempfile
import time
from pathlib import Path

import dagster as dg

import nightbench
from nightbench.cli.launcher import CLEAN_UP_S
from nightbench.errors import describe
from nightbench.runs import CODE_LOCATION

_SERVER_TAG = ".dagster/grpc_info"
_EXECUTING = dg.RunsFilter(
    statuses=[
        dg.DagsterRunStatus.STARTING,
        dg.DagsterRunStatus.STARTED,
        dg.DagsterRunStatus.CANCELING,
    ]
)
# Python's own handler survives a closed terminal or pipe, which must not stop the cancelling.
_log = logging.getLogger(__name__)


def cancel_runs(socket: Path) -> None:
    """Cancel the runs of this code server, and wait while they cancel their jobs on clusters.

    Dagster's code server would only stop listening, and leave its runs to be killed.
    """
    deadline = time.monotonic() + CLEAN_UP_S
    with dg.DagsterInstance.get() as instance:
        # The daemon may start another run meanwhile.
        while (runs := _runs_on(socket, instance)) and time.monotonic() < deadline:
            for run in runs:
                # A second interrupt would cut short the clean-up of a run that is being cancelled.
                if run.status != dg.DagsterRunStatus.CANCELING:
                    _log.warning("Cancelling the run %s of %s.", run.run_id[:8], run.job_name)
                    _cancel(run, instance)
            time.sleep(0.5)


def _runs_on(socket: Path, instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    return [
        run
        for run in instance.get_runs(_EXECUTING)
        if json.loads(run.tags.get(_SERVER_TAG, "{}")).get("socket") == str(socket)
    ]


def _cancel(run: dg.DagsterRun, instance: dg.DagsterInstance) -> None:
    try:
        if instance.run_launcher.terminate(run.run_id):
            return
    except dg.DagsterError as error:
        _log.warning("The code server did not answer: %s", describe(error))
    # The server does not know the run, so nothing else would ever end it.
    if (current := instance.get_run_by_id(run.run_id)) and not current.is_finished:
        instance.report_run_canceled(current)


def _serve(socket: Path) -> None:
    # The server loads the definitions in a child, whose socket it puts in the temporary folder.
    # TMPDIR would do too, but every benchmark would inherit it.
    tempfile.tempdir = str(socket.parent)
    sys.argv = [
        *["dagster", "code-server", "start", "--socket", str(socket), "--log-level", "warning"],
        *["--module-name", "dagster_project.definitions", "--location-name", CODE_LOCATION],
        *["--working-directory", str(Path(nightbench.__path__[0]).parent)],
    ]
    runpy.run_module("dagster", run_name="__main__")


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
