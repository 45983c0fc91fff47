"""Resources that replace ours. Each notes its use in a file, since steps run in other processes."""

from contextlib import contextmanager
from pathlib import Path

from dagster_nightbench.resources.dataproc import DataprocResource
from dagster_nightbench.resources.slurm import SlurmResource
from dagster_nightbench.resources.spark import SparkResource
from dagster_nightbench.resources.sqlite import SQLiteResource
from nightbench.clusters.tasks import LocalTasks
from nightbench.errors import NightbenchError

USES = Path("uses.txt")


def note(use):
    with USES.open("a") as file:
        print(use, file=file)


class NotingSQLite(SQLiteResource):
    def open_databases(self, folder):
        note("open_databases")
        return super().open_databases(folder)

    def scorer(self, options):
        note("scorer")
        return super().scorer(options)


class SlurmOfLocalProcesses(SlurmResource):
    def array(self, command, folder, label):
        note(f"array {label}")
        return LocalTasks(command, folder, 2)


class SparkThatIsAway(SparkResource):
    def session(self, cores):
        note(f"session {cores}")
        raise NightbenchError("the team's Spark is away")


class NotingDataproc(DataprocResource):
    @contextmanager
    def cluster(self, request, stop):
        with super().cluster(request, stop) as cluster:
            note("cluster")
            yield cluster
        note("deleted")
