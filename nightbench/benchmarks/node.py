"""Measures a benchmark in a SLURM job. The job runs this module, with a folder to talk through."""

import sys
from pathlib import Path

from pydantic import TypeAdapter

from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.benchmarks.results import Measured
from nightbench.clusters.slurm.service import Slurm
from nightbench.errors import InputError, NightbenchError
from nightbench.formats.atomic import write_bytes
from nightbench.model import Benchmark
from nightbench.redaction import add_variables
from nightbench.steps import Failure

_REQUEST = "request.json"
_BENCHMARK = TypeAdapter(Benchmark)
_MEASURED = TypeAdapter(Measured)


def no_cluster_error(benchmark: Benchmark) -> InputError:
    return InputError(
        f"the benchmark {benchmark.name} asks for SLURM, which is not switched on",
        remedy="Add a [slurm] table to the settings, or remove slurm = true.",
    )


def measure_on_node(benchmark: Benchmark, slurm: Slurm | None, scratch: Path) -> Measured:
    """A job that is cut short keeps the parameter sets that it finished."""
    if slurm is None:
        raise no_cluster_error(benchmark)
    parts: list[Measured] = []
    try:
        with slurm.job_folder(scratch) as folder:
            write_bytes(folder / _REQUEST, _BENCHMARK.dump_json(benchmark, exclude_unset=True))
            command = slurm.module_command(__name__, str(folder))
            job = slurm.run(command, folder, name=benchmark.asset_name)
            for answer in sorted(folder.glob("answer-*.json")):
                parts.append(_MEASURED.validate_json(answer.read_bytes()))
            job.raise_for_failure(f"the benchmark {benchmark.name}")
    except NightbenchError as error:
        failure = Failure(benchmark=benchmark.series_name, message=str(error))
        parts.append(Measured(failures=[failure]))
    return Measured.join(parts)


def _serve(folder: Path) -> None:
    benchmark = _BENCHMARK.validate_json((folder / _REQUEST).read_bytes())
    add_variables(benchmark.settings.env)
    for number, measured in enumerate(measure_parameter_sets(benchmark)):
        write_bytes(folder / f"answer-{number:07}.json", _MEASURED.dump_json(measured))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
