"""One benchmark with one parameter set in one folder, and how a sample of it is taken."""

import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from nightbench.benchmarks import counting
from nightbench.benchmarks.launch import Launch, launched
from nightbench.benchmarks.reading import Reading, Started
from nightbench.benchmarks.results import Measured, read_new_results, stamp
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.measure import Sample, Timing
from nightbench.model import Benchmark, Measurement, Parameters, label
from nightbench.runtime.plugin import Plugin
from nightbench.runtime.shell import fill_command, fill_text, strict_shell, variables
from nightbench.settings.benchmarks import RESULTS_PLACEHOLDER, placeholders
from nightbench.steps import Failure

_FUNCTION_RUNNER = Path(__file__).with_name("worker") / "function_runner.py"
_PROBES = Path(__file__).with_name("worker")
_DEFAULT_RESULTS = "results"


@dataclass(frozen=True)
class Case:
    benchmark: Benchmark
    parameters: Parameters
    folder: Path
    """Where it runs: the benchmark's own folder, or that folder in another revision."""
    environment: Mapping[str, str] = field(default_factory=dict)
    stands_in: tuple[Path, Path] | None = None
    """The user's checkout, and the revision's tree whose code must run in its place."""

    @classmethod
    def of(cls, benchmark: Benchmark) -> "Case":
        revision = benchmark.revision
        if revision is None:
            return cls(benchmark, benchmark.parameters, benchmark.folder)
        folder = revision.path(benchmark.folder.resolve())
        stands_in = (revision.checkout, revision.tree)
        return cls(benchmark, benchmark.parameters, folder, revision.variables, stands_in)

    @property
    def is_function(self) -> bool:
        return self.benchmark.settings.command is None

    @property
    def interpreter(self) -> str:
        """Links are not followed: the link is what makes a virtual environment."""
        python = fill_text(self.benchmark.settings.python or "", self.parameters) or sys.executable
        found = shutil.which(
            self.benchmark.folder / Path(python).expanduser() if "/" in python else python
        )
        if found is None:
            raise InputError(
                f"there is no program {python}",
                remedy=f"Set python of the benchmark {self.benchmark.name} to an interpreter.",
            )
        return str(found)

    def set_up(self) -> None:
        """Run the set-up command and the warm-up. A function warms up in each of its processes."""
        settings = self.benchmark.settings
        if self.benchmark.problem:
            raise NightbenchError(self.benchmark.problem)
        if settings.setup and not settings.setup_function:
            self.run("the set-up", settings.setup)
        if self.benchmark.preparation:
            self.ask(self.benchmark.preparation)
        if settings.command:
            for _ in range(settings.warmup_count):
                self.measure_once()

    def prepare(self) -> None:
        if command := self.benchmark.settings.prepare:
            self.run("the prepare command", command)

    def measure_once(self) -> Measured:
        if self.benchmark.settings.writes_results:
            return self._collect_results()
        return self.measured(self.take_reading())

    def measured(self, reading: Reading) -> Measured:
        timed = Timing([reading.sample]).measurements(self.benchmark.series_name, self.parameters)
        return Measured([*timed, *reading.observed])

    def take_reading(self, *, observe: bool = True, **options: Any) -> Reading:
        self.prepare()
        with self.started(observe=observe, **options) as started:
            started.launch.go()
            return started.finish()

    def count_instructions(self, calls: int | None = None) -> Measurement:
        """Of one run of the command, or of one call."""
        counting.require_valgrind()
        calls = calls or self.steady_calls()
        seed = {"PYTHONHASHSEED": self.environment.get("PYTHONHASHSEED", "0")}
        run = partial(self.run_wrapped, environment=counting.CALM_POOLS | seed, calls=calls)
        return Measurement(
            benchmark=self.benchmark.series_name,
            metric=counting.METRIC,
            unit=counting.METRIC,
            lower_is_better=True,
            samples=[counting.count(run, is_function=self.is_function) / calls],
            parameters=self.parameters,
        )

    def steady_calls(self) -> int:
        """A power of two, which seldom changes with the machine's speed."""
        if not self.is_function:
            return 1
        reading = self.take_reading(observe=False)
        if reading.has_fixed_calls or self.benchmark.settings.calls:
            return reading.calls
        return 1 << (reading.calls.bit_length() - 1)

    def run_wrapped(self, wrapper: Sequence[str], **options: Any) -> Sample:
        """Run the command, or the function's whole process, as the arguments of ``wrapper``."""
        return self.take_reading(observe=False, wrapper=wrapper, **options).sample

    def profile(self, profiler: Plugin, calls: int | None = None) -> Any:
        self.prepare()
        return self._answer(profiler=profiler.as_request(), calls=calls)["answer"]

    def ask(self, question: Plugin) -> Any:
        return self._answer(question=question.as_request(), probes=[], adapter=None)["answer"]

    def import_function(self) -> None:
        """Load the function and its set-up function, and check their arguments. Call neither."""
        self._answer(only_check=True)

    def run(self, what: str, command: str, extra: Parameters | None = None) -> Sample:
        with self._launched(what, fill_command(command, self._values(extra)), extra) as launch:
            launch.go()
            return launch.finish()

    def failure(self, error: BaseException) -> Failure:
        message = f"{label(self.benchmark.name, self.parameters)}: {describe(error)}"
        return Failure(benchmark=self.benchmark.series_name, message=message)

    @contextmanager
    def started(
        self,
        *,
        wrapper: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        pipes: Sequence[int] = (),
        **request: Any,
    ) -> Iterator[Started]:
        """The timed part, ready to go. A function's process gets ``pipes`` and ``request``."""
        with tempfile.TemporaryDirectory(prefix="nightbench-") as scratch:
            command, answer = self.benchmark.settings.command, None
            if command is None or "question" in request:
                answer = Path(scratch) / "answer.json"
                asked = json.dumps(self._request(request, answer, pipes))
                words = [*wrapper, self.interpreter, str(_FUNCTION_RUNNER)]
                what, extra = "the function's process", {"_request": asked}
                script = f"exec {shlex.join(words)} {fill_command('{_request}', extra)}"
            else:
                what, extra, pipes = "the command", {}, ()
                if self.benchmark.settings.writes_results:
                    extra = {RESULTS_PLACEHOLDER: str(self._results_file(Path(scratch)))}
                script = fill_command(command, self._values(extra))
                if wrapper:
                    script = f"exec {shlex.join([*wrapper, *strict_shell(script)])}"
            with self._launched(what, script, extra, environment, pipes) as launch:
                yield Started(self.benchmark.series_name, self.parameters, launch, answer)

    def _answer(self, **options: Any) -> dict[str, Any]:
        with self.started(**options) as started:
            started.launch.go()
            started.launch.finish()
            return started.answer()

    def _request(self, asked: dict[str, Any], answer: Path, pipes: Sequence[int]) -> dict[str, Any]:
        benchmark, settings = self.benchmark, self.benchmark.settings
        return {
            "function": settings.function,
            "setup": settings.setup_function,
            "adapter": benchmark.adapter and benchmark.adapter.as_request(),
            "probes": [probe.as_request() for probe in _probes(benchmark)],
            "parameters": {
                name: value
                for name, value in self.parameters.items()
                if name not in placeholders(settings.python)
            },
            "warmup": settings.warmup_count,
            "revision": [str(folder) for folder in self.stands_in or ()],
            "answer": str(answer),
            "pipes": pipes,
            **asked,
            "calls": asked.get("calls") or settings.calls,
        }

    def _values(self, extra: Mapping[str, object] | None) -> dict[str, object]:
        return {**self.parameters, **(extra or {})}

    def _launched(
        self,
        what: str,
        script: str,
        extra: Mapping[str, object] | None,
        added: Mapping[str, str] | None = None,
        pipes: Sequence[int] = (),
    ) -> AbstractContextManager[Launch]:
        settings, values = self.benchmark.settings, self._values(extra)
        declared = {name: fill_text(text, values) for name, text in settings.env.items()}
        environment = {**os.environ, **self.environment, **(added or {}), **declared}
        environment |= variables(values)
        layers = (added or {}, declared, self.environment)
        if paths := [each["PYTHONPATH"] for each in layers if each.get("PYTHONPATH")]:
            inherited = os.environ.get("PYTHONPATH") if added and "PYTHONPATH" in added else None
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, inherited]))
        return launched(
            script,
            what=what,
            folder=self.folder,
            environment=environment,
            timeout_s=settings.timeout_s,
            pass_fds=pipes,
        )

    def _results_file(self, scratch: Path) -> Path:
        settings = self.benchmark.settings
        file = Path(fill_text(settings.results or _DEFAULT_RESULTS, self.parameters))
        if RESULTS_PLACEHOLDER in placeholders(settings.command):
            return scratch / file.name
        return self.folder / file.expanduser()

    def _collect_results(self) -> Measured:
        settings, name = self.benchmark.settings, self.benchmark.series_name
        assert settings.command
        self.prepare()
        with tempfile.TemporaryDirectory(prefix="nightbench-") as scratch:
            file = self._results_file(Path(scratch))
            before, extra = stamp(file), {RESULTS_PLACEHOLDER: str(file)}
            script = fill_command(settings.command, self._values(extra))
            own, failures = [], []
            with self._launched("the command", script, extra) as launch:
                launch.go()
                try:
                    timed = Timing([launch.finish()]).measurements(name, self.parameters)
                    own = [each for each in timed if each.metric in settings.own_metrics]
                except NightbenchError as error:
                    # A suite exits with an error when one of its benchmarks fails; the rest count.
                    failures.append(self.failure(error))
                last_words = launch.last_words()
            try:
                if stamp(file) is None and RESULTS_PLACEHOLDER in placeholders(settings.command):
                    raise InputError(f"the command wrote nothing to {{results}}{last_words}")
                read = read_new_results(file, before, name, self.parameters)
            except InputError as error:
                return Measured(failures=failures or [self.failure(error)])
        return Measured([*read.measurements, *own], [*failures, *read.failures])


def _probes(benchmark: Benchmark) -> list[Plugin]:
    settings = benchmark.settings
    if settings.command:
        return []
    probes = []
    if benchmark.reports:
        metric, unit = benchmark.reports
        probes.append(Plugin(_PROBES / "returned.py", {"metric": metric, "unit": unit}))
    elif settings.reported_metrics:
        probes.append(Plugin(_PROBES / "returned.py", {"keys": settings.reported_metrics}))
    if settings.gpu:
        probes.append(Plugin(_PROBES / "device.py"))
    if "allocated_memory" in settings.metrics:
        probes.append(Plugin(_PROBES / "allocations.py"))
    return probes
