"""Reads the throughput of a trial file into the history."""

from nightbench.errors import InputError
from nightbench.history.importers.results import Importer, ResultFile, Results


def _read(source: ResultFile) -> list[Results]:
    from nightbench.trials.files import read_trial_file  # protobuf is slow to import.

    file = read_trial_file(path := source.path)
    about = file.metadata
    results = Results("trials", time=file.time)
    if about.partial:
        results.fail("trials.throughput", f"only part of {about.experiment_name} was run")
    elif not 1e-9 < about.wall_clock_s < 1e12:
        raise InputError(
            "the file records no wall-clock time", path=path, remedy="Import a finished run."
        )
    else:
        results.add(
            "trials.throughput",
            "trials_per_second",
            "trials/s",
            [len(file) / about.wall_clock_s],
            lower_is_better=False,
            parameters={
                "experiment": about.experiment_name,
                "trials": len(file),
                "workers": about.max_workers,
            },
        )
    return [results]


IMPORTERS = [Importer("trial files", lambda file: file.is_binary, _read)]
