"""Runs one benchmark with one parameter set: its set-up, its samples and its count."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from nightbench.benchmarks import counting
from nightbench.benchmarks.launch import Launch, launched
from nightbench.benchmarks.reading import Reading, StartedCommand, StartedFunction
from nightbench.benchmarks.results import Measured, read_new_results, stamp
from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME
from nightbench.benchmarks.servers import ForkServer, Program, Worker
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.measure import Sample, Timing
from nightbench.model import Benchmark, Measurement, Parameters
from nightbench.runtime.plugin import Plugin
from nightbench.runtime.shell import fill_command, fill_text, strict_shell, variables
from nightbench.runtime.staging import scratch_folder
from nightbench.settings.benchmarks import RESULTS_PLACEHOLDER, placeholders
from nightbench.steps import Failure

_DEFAULT_RESULTS = "results"


@dataclass(frozen=True)
class Case:
    """A benchmark as its processes see it: with its revision's folder, variables and Python."""

    benchmark: Benchmark
    hash_seed: str | None = None
    server: ForkServer | None = None
    """Forks a function's workers. Without one, each is a fresh process."""
    files: Sequence[str] = ()
    """The files that a pytest server collects, if more than the benchmark's own."""
    bytecode: Path | None = None
    """The folder for bytecode that Python would otherwise write outside the revision."""

    @property
    def parameters(self) -> Parameters:
        return self.benchmark.parameters

    @cached_property
    def folder(self) -> Path:
        """Where it runs: the settings file's folder, or that folder in the revision."""
        folder, revision = self.benchmark.folder, self.benchmark.revision
        return revision.path(folder.resolve()) if revision else folder

    @property
    def is_function(self) -> bool:
        return self.benchmark.settings.command is None

    @property
    def interpreter(self) -> str:
        """The Python of a function. Links are not followed, since they make an environment."""
        benchmark = self.benchmark
        python = (
            (benchmark.revision and benchmark.revision.python)
            or fill_text(benchmark.settings.python or "", self.parameters)
            or os.environ.get("NIGHTBENCH_PYTHON")
            or sys.executable
        )
        path = benchmark.folder / Path(python).expanduser() if "/" in python else python
        if (found := shutil.which(path)) is None:
            raise InputError(
                f"there is no program {python}",
                remedy=f"Set python of the benchmark {benchmark.name} to an interpreter.",
            )
        return str(found)

    @property
    def setup_command(self) -> str | None:
        settings = self.benchmark.settings
        return None if settings.setup_function else settings.setup

    def set_up(self, *, with_command: bool = True) -> None:
        """Run the set-up command, fill a suite's cache, and warm a command up."""
        benchmark = self.benchmark
        if benchmark.problem:
            raise NightbenchError(benchmark.problem)
        if self.setup_command and with_command:
            self.run("the set-up", self.setup_command)
        if benchmark.preparation:
            self.ask(benchmark.preparation, benchmark.preparation.options["timeout_s"])
        if benchmark.settings.command:
            for _ in range(benchmark.settings.warmup_count):
                self.measure_once()

    def prepare(self) -> None:
        if command := self.benchmark.settings.prepare:
            self.run("the prepare command", command)

    def measure_once(self) -> Measured:
        if self.benchmark.settings.writes_results:
            return self._collect_results()
        return self.measured(self.take_reading())

    def measured(self, reading: Reading) -> Measured:
        """Return a reading as measurements, with the times that only comparisons judge."""
        found = Timing([reading.sample]).measurements(self.benchmark.series_name, self.parameters)
        if reading.first_call_s and not self.benchmark.reports:
            found.append(self.measurement(FIRST_CALL_TIME, "s", reading.first_call_s))
            found.append(self.measurement(MEAN_TIME, "s", reading.mean_s or reading.sample.wall_s))
        return Measured([*found, *(self.measurement(*seen) for seen in reading.observed)])

    def measurement(self, metric: str, unit: str, value: float) -> Measurement:
        name, parameters = self.benchmark.series_name, self.parameters
        return Measurement(
            benchmark=name, metric=metric, unit=unit, samples=[value], parameters=parameters
        )

    def take_reading(self, *, observe: bool = True, **options: Any) -> Reading:
        self.prepare()
        with self.started(observe=observe, **options) as started:
            started.go()
            return started.finish()

    def count_instructions(self, calls: int | None = None) -> Measurement:
        """Return the count of one run of the command, or of one call."""
        counting.require_valgrind()
        calls = calls or self.steady_calls()
        seed = {"PYTHONHASHSEED": self.hash_seed or "0"}
        environment = counting.CALM_POOLS | seed
        run = partial(self.run_wrapped, environment=environment, calls=calls, order="count")
        count = counting.count(run, is_function=self.is_function) / calls
        measurement = self.measurement(counting.METRIC, counting.METRIC, count)
        return measurement.model_copy(update={"lower_is_better": True})

    def steady_calls(self) -> int:
        """Return the calls to count: a power of two, which seldom changes with the machine."""
        if not self.is_function:
            return 1
        reading = self.take_reading(observe=False)
        if reading.has_fixed_calls or reading.is_cold:
            return reading.calls
        return 1 << (reading.calls.bit_length() - 1)

    def run_wrapped(self, wrapper: Sequence[str], **options: Any) -> Sample:
        """Run the command, or a fresh process for the function, as the arguments of ``wrapper``."""
        fresh = replace(self, server=None)
        return fresh.take_reading(observe=False, wrapper=wrapper, **options).sample

    def profile(self, profiler: Plugin) -> Any:
        """Return the answer of a plugin that runs around the function."""
        self.prepare()
        with self.worker(plugin=profiler) as worker:
            return worker.finish()["answer"]

    def ask(self, question: Plugin, timeout_s: float | None = None) -> Any:
        """Return what a script's ``answer`` returns in the benchmark's interpreter."""
        program = self._program([], {}, adapter=question.as_request(), asks=True)
        return ForkServer().ask(program, timeout_s or self.benchmark.settings.timeout_s)

    def import_function(self) -> None:
        """Load the function and its set-up function, and check their arguments. Call neither."""
        with self.worker(only_check=True) as worker:
            worker.finish()

    def run(self, what: str, command: str) -> Sample:
        with self._launched(what, self._script(command)) as launch:
            launch.go()
            return launch.finish()

    def failure(self, error: BaseException) -> Failure:
        message = f"{self.benchmark.label}: {describe(error)}"
        return Failure(benchmark=self.benchmark.series_name, message=message)

    @contextmanager
    def started(
        self,
        *,
        wrapper: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        patience_s: float | None = None,
        **order: Any,
    ) -> Iterator[StartedCommand | StartedFunction]:
        """Yield the timed part, ready to go. A function's worker will get ``order``."""
        settings = self.benchmark.settings
        if settings.command is None:
            with self.worker(wrapper, environment, patience_s=patience_s) as worker:
                yield StartedFunction(worker, order, "peak_memory" in settings.metrics)
            return
        with ExitStack() as stack:
            extra = {}
            if settings.writes_results:
                file = self._results_file(stack.enter_context(scratch_folder()))
                extra[RESULTS_PLACEHOLDER] = str(file)
            script = self._script(settings.command, extra)
            if wrapper:
                script = f"exec {shlex.join([*wrapper, *strict_shell(script)])}"
            launch = self._launched("the command", script, extra, environment)
            yield StartedCommand(stack.enter_context(launch))

    @contextmanager
    def worker(
        self,
        wrapper: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        plugin: Plugin | None = None,
        patience_s: float | None = None,
        **request: Any,
    ) -> Iterator[Worker]:
        """Yield a process that has set the function up and warmed it up."""
        benchmark, settings = self.benchmark, self.benchmark.settings
        adapter = benchmark.adapter
        shared = dict(adapter.options) if adapter else {}
        member = shared.pop("member", None)
        function = self._redirected(settings.function or "")
        server = None if environment else self.server
        program = self._program(
            wrapper,
            environment or {},
            adapter=adapter and Plugin(adapter.script, shared).as_request(),
            plugin=plugin and plugin.as_request(),
            may_fork=server is not None,
            # Functions of one module share a server, so its imports are those of each.
            files=(server and self.files)
            or [member.get("file") if member else function.rpartition(":")[0]],
        )
        hidden = placeholders(settings.python)
        keys = {"keys": settings.reported_metrics} if settings.reported_metrics else None
        request |= {
            "function": function,
            "setup": settings.setup_function and self._redirected(settings.setup_function),
            "member": member,
            "parameters": {
                name: value if member else self._redirected(value)
                for name, value in self.parameters.items()
                if name not in hidden
            },
            "warmup": request.get("warmup", settings.warmup_count),
            "calls": settings.calls,
            "gpu": settings.gpu,
            "allocations": "allocated_memory" in settings.metrics,
            "reports": dict(zip(("metric", "unit"), benchmark.reports, strict=True))
            if benchmark.reports
            else keys,
        }
        with ExitStack() as stack:
            server = server or stack.enter_context(ForkServer())
            yield stack.enter_context(
                server.worker(program, request, settings.timeout_s, patience_s)
            )

    def _program(self, wrapper: Sequence[str], added: Mapping[str, str], **options: Any) -> Program:
        # A function gets its parameters as arguments, and a suite only gets the table's own.
        settings = self.benchmark.settings
        names = settings.parameters if settings.suite_path else ()
        environment = self._environment(added) | variables(
            {name: value for name, value in self._values().items() if name in names}
        )
        revision = self.benchmark.revision
        if revision and settings.asv:
            environment["ASV_COMMIT"] = revision.commit.id
        usual = {
            "revision": [str(revision.checkout), str(revision.tree)] if revision else [],
            "bytecode": revision and str(self.bytecode or revision.tree / ".bytecode"),
            "plugin": None,
            "asks": False,
        }
        return Program([*wrapper, self.interpreter], self.folder, environment, usual | options)

    def _launched(
        self,
        what: str,
        script: str,
        extra: Mapping[str, object] | None = None,
        added: Mapping[str, str] | None = None,
    ) -> AbstractContextManager[Launch]:
        return launched(
            script,
            what=what,
            folder=self.folder,
            environment=self._environment(added or {}, extra) | variables(self._values(extra)),
            timeout_s=self.benchmark.settings.timeout_s,
        )

    def _environment(
        self, added: Mapping[str, str], extra: Mapping[str, object] | None = None
    ) -> dict[str, str]:
        values = self._values(extra)
        declared = {
            name: fill_text(self._redirected(text), values)
            for name, text in self.benchmark.settings.env.items()
        }
        of_revision = self.benchmark.revision.variables if self.benchmark.revision else {}
        seed = {"PYTHONHASHSEED": self.hash_seed} if self.hash_seed else {}
        environment = {**os.environ, **of_revision, **seed, **added, **declared}
        layers = (added, declared, of_revision)
        if paths := [layer["PYTHONPATH"] for layer in layers if layer.get("PYTHONPATH")]:
            inherited = os.environ.get("PYTHONPATH") if "PYTHONPATH" in added else None
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, inherited]))
        return environment

    def _script(self, command: str, extra: Mapping[str, object] | None = None) -> str:
        return fill_command(self._redirected(command), self._values(extra))

    def _values(self, extra: Mapping[str, object] | None = None) -> dict[str, object]:
        values = {name: self._redirected(value) for name, value in self.parameters.items()}
        return {**values, **(extra or {})}

    def _redirected(self, text: Any) -> Any:
        """Return the text with the revision's folder wherever it names the user's checkout."""
        revision = self.benchmark.revision
        if not (revision and isinstance(text, str) and "/" in text):
            return text
        pattern = _pattern_of(revision.checkout, self.benchmark.folder)
        return pattern.sub(lambda _: str(revision.tree), text)

    def _results_file(self, scratch: Path) -> Path:
        settings = self.benchmark.settings
        file = Path(
            fill_text(self._redirected(settings.results or _DEFAULT_RESULTS), self._values())
        )
        if RESULTS_PLACEHOLDER in placeholders(settings.command):
            return scratch / file.name
        return self.folder / file.expanduser()

    def _collect_results(self) -> Measured:
        settings, name = self.benchmark.settings, self.benchmark.series_name
        assert settings.command
        self.prepare()
        with scratch_folder() as scratch:
            file = self._results_file(scratch)
            before, extra = stamp(file), {RESULTS_PLACEHOLDER: str(file)}
            script = self._script(settings.command, extra)
            own, failures = [], []
            with self._launched("the command", script, extra) as launch:
                launch.go()
                try:
                    timed = Timing([launch.finish()]).measurements(name, self.parameters)
                    own = [found for found in timed if found.metric in settings.own_metrics]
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


@lru_cache
def _pattern_of(checkout: Path, folder: Path) -> re.Pattern[str]:
    """Return a pattern for the checkout's absolute path, also through a link or the home folder."""
    spellings = [str(checkout)]
    for inside in (folder, Path(os.environ.get("PWD", "/"))):
        spellings += [str(way) for way in (inside, *inside.parents) if way.resolve() == checkout]
    if checkout.is_relative_to(home := Path.home().resolve()) and checkout != home:
        spellings += [f"{way}/{checkout.relative_to(home)}" for way in ("~", "$HOME", "${HOME}")]
    choices = "|".join(re.escape(way) for way in spellings if way[0] in "/~$")
    # It may follow a flag, as in -I/path, or a scheme, as in file:///path.
    return re.compile(rf"(?:(?<![\w./-])|(?<=-[A-Za-z])|(?<=://))(?:{choices})(?![\w.+@-])")
