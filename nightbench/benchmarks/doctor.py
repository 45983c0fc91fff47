"""Checks a declared benchmark as far as that is possible without running it."""

import re
import subprocess
from functools import partial

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.counting import require_valgrind
from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.discovery import check_suite
from nightbench.benchmarks.node import no_cluster_error
from nightbench.errors import InputError, NightbenchError
from nightbench.model import Benchmark
from nightbench.runtime.shell import fill_command
from nightbench.settings.loading import Settings
from nightbench.settings.slurm import SlurmSettings
from nightbench.workloads.declaration import Checks, NotFatalError

_PLAIN_FIRST_WORD = re.compile(r"\s*([\w./+-]+)(?:\s+(?![\s(])|\s*$)")


def checks(settings: Settings) -> Checks:
    return {
        benchmark.series_name: partial(check_benchmark, benchmark, settings.slurm)
        for benchmark in declared_benchmarks(settings)
    }


def check_benchmark(benchmark: Benchmark, slurm: SlurmSettings) -> str:
    settings, parameter_sets = benchmark.settings, benchmark.parameter_sets
    case = Case(benchmark.expand()[0])
    setup = case.setup_command
    commands = {"setup": setup, "prepare": settings.prepare, "command": settings.command}
    benchmark.input_paths()
    for key, command in commands.items():
        if command:
            _check_syntax(key, fill_command(command, case.parameters))
    finding = f"parameter sets: {len(parameter_sets):,}"
    if settings.slurm:  # What is installed here says nothing about the nodes.
        if not slurm.enabled:
            raise no_cluster_error(benchmark)
        return f"{finding}; on SLURM"
    if "instructions" in (settings.method, *settings.metrics):
        require_valgrind()
    if settings.suite_path:
        return check_suite(benchmark)
    if setup:
        _find_program(case, setup)
    try:
        if settings.command:
            _find_program(case, settings.command)
        else:
            _import_function(case)
    except NightbenchError as error:
        if setup or settings.prepare:
            raise NotFatalError(str(error), remedy="That is fine if the set-up fixes it.") from None
        raise
    return finding


def _check_syntax(key: str, command: str) -> None:
    done = subprocess.run(["/bin/sh", "-n", "-c", command], capture_output=True, text=True)
    if done.returncode:
        raise InputError(
            f"the shell cannot read its {key} ({done.stderr.strip()})",
            remedy="Fix it. For bash's syntax, put the command in a script.",
        )


def _find_program(case: Case, command: str) -> None:
    if first_word := _PLAIN_FIRST_WORD.match(command):
        program = first_word[1]
        try:
            case.run("the search", f"test -x {program}" if "/" in program else f"type {program}")
        except NightbenchError:
            raise InputError(
                f"there is no program {program}",
                remedy="Install it, make it executable, or give its path from the settings file.",
            ) from None


def _import_function(case: Case) -> None:
    try:
        case.import_function()
    except InputError:
        raise
    except NightbenchError as error:
        raise InputError(
            str(error),
            remedy="Check its name and parameters, and that python can import it.",
        ) from None
