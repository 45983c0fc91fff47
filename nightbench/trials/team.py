"""Loads a team's own experiment from ``module:object``, checks its grid, and runs its trials."""

import hashlib
import importlib
import inspect
import json
import math
import numbers
import re
import sys
import time
import traceback
from collections.abc import Iterable, Mapping, Set
from contextlib import redirect_stdout
from copy import deepcopy
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from nightbench.errors import InputError, describe
from nightbench.formats.hashing import hash_paths
from nightbench.trials.design import Choice, Design, check_size, describe_cell
from nightbench.trials.experiment import Experiment
from nightbench.trials.files.schema import GridParameters, Message, Trial, parameter_value
from nightbench.trials.sources.code import current_imports

MAX_AXIS_VALUES = 1_000_000
EXAMPLE = 'Write it as nightbench.trials.Experiment(function, grid={"size": [1, 2]}).'

_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+")

Axis = dict[str, Any]
"""A parameter's values, by the text that stands for each in the result file."""


def team_design(choice: Choice) -> Design:
    reference = choice.experiment
    if choice.n_min is not None or choice.n_max is not None:
        raise InputError(
            f"n_min and n_max do not apply to {reference}", remedy="Change its grid instead."
        )
    experiment, source_files = _find_experiment(reference, choice.folders)
    axes = _read_grid(reference, experiment.grid)
    _check_signature(reference, experiment.function, axes)
    cells = math.prod(map(len, axes.values()))
    repetitions = experiment.repetitions if choice.trials is None else choice.trials
    check_size(reference, cells, repetitions)
    repetitions = int(repetitions)  # It may be numpy's.
    grid = [{"name": name, "values": list(axis)} for name, axis in axes.items()]
    trials = _Trials(experiment, axes, repetitions, choice.seed)
    return Design(
        name=reference,
        file_name=f"{re.sub('[.:]', '_', reference)}_{repetitions}.pb",
        parameters=GridParameters(grid=grid, num_trials=repetitions),
        cells=cells,
        repetitions=repetitions,
        code_hash=hash_paths(source_files),
        cell=trials.cell,
        seed=trials.seed,
        blank_trial=trials.blank,
        run=trials.run,
        code_files=source_files,
        same_seeds=bool(experiment.same_seeds),
    )


class _Trials:
    def __init__(
        self, experiment: Experiment, axes: dict[str, Axis], repetitions: int, seed: int
    ) -> None:
        self._function = experiment.function
        self._same_seeds = experiment.same_seeds
        self._axes = axes
        self._texts = {name: list(axis) for name, axis in axes.items()}
        self._repetitions = repetitions
        self._seed = seed
        # Neighbouring trials mostly share their cell.
        self._prepared = lru_cache(maxsize=1)(self._prepare)

    def cell(self, place: int) -> dict[str, str]:
        rest, texts = place // self._repetitions, {}
        for name in reversed(self._texts):
            rest, position = divmod(rest, len(self._texts[name]))
            texts[name] = self._texts[name][position]
        return dict(reversed(texts.items()))

    def seed(self, place: int) -> int:
        """The trial's seed. It depends on the cell's values, so a larger grid keeps it."""
        number, repetition = divmod(place, self._repetitions)
        cell = "" if self._same_seeds else self._prepared(number)[0]
        key = f"{self._seed}/{repetition}/{cell}"
        return int.from_bytes(hashlib.blake2s(key.encode(), digest_size=4).digest()) >> 1

    def blank(self, place: int) -> Message:
        trial = Trial.FromString(self._prepared(place // self._repetitions)[1])
        trial.place, trial.seed = place, self.seed(place)
        return trial

    def run(self, trial: Message) -> None:
        _, _, arguments, mutable = self._prepared(trial.place // self._repetitions)
        if mutable:
            arguments = deepcopy(arguments)  # Else one trial could change the next one's input.
        started = time.perf_counter()
        metrics = self._function(seed=trial.seed, **arguments)
        trial.total_time_s = time.perf_counter() - started
        _store_metrics(trial, metrics)

    def _prepare(self, number: int) -> tuple[str, bytes, dict[str, Any], bool]:
        cell = self.cell(number * self._repetitions)
        arguments = {name: self._axes[name][text] for name, text in cell.items()}
        texts = [
            name
            for name, value in arguments.items()
            if isinstance(value, str) and parameter_value(value) != value
        ]
        trial = Trial(cell=cell, phi_description=describe_cell(cell), text_parameters=texts)
        template = trial.SerializeToString()
        mutable = not all(isinstance(value, str | int | float) for value in arguments.values())
        return json.dumps(cell, sort_keys=True), template, arguments, mutable


def _store_metrics(trial: Message, metrics: object) -> None:
    if not isinstance(metrics, dict | Mapping):
        raise TypeError(f"the function returned {type(metrics).__name__}, not a dict of metrics")
    for name, value in metrics.items():
        if not isinstance(name, str):
            raise TypeError(f"the metric's name {name!r} is not a string")
        if hasattr(value, "tolist"):  # Of numpy, PyTorch or pandas.
            value = value.tolist()
        elif getattr(value, "shape", None) == ():
            value = value.item()
        if isinstance(value, bool):
            trial.flags[name] = value
        elif isinstance(value, float | int | numbers.Real):
            trial.metrics[name] = float(value)
        elif isinstance(value, str):
            trial.labels[name] = value
        elif isinstance(value, list | tuple):
            trial.curves[name].values.extend(_curve_point(name, point) for point in value)
        elif value is not None:
            raise TypeError(
                f"the metric {name} is {type(value).__name__}, "
                "not a number, boolean, string or list of numbers"
            )


def _curve_point(name: str, value: Any) -> float:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if value is not None and not isinstance(value, numbers.Real):
        raise TypeError(f"the list {name} holds a {type(value).__name__}, and not only numbers")
    return math.nan if value is None else float(value)


def _check_signature(reference: str, function: Any, axes: dict[str, Axis]) -> None:
    try:
        inspect.signature(function).bind(seed=0, **axes)
    except ValueError:  # Native code may not tell its signature.
        return
    except TypeError as error:
        raise InputError(
            f"the function does not fit the grid ({error})",
            path=reference,
            remedy=f"It must take these arguments by name: {', '.join(['seed', *axes])}.",
        ) from None


def _read_grid(reference: str, grid: object) -> dict[str, Axis]:
    if not isinstance(grid, Mapping):
        raise InputError("the grid is not a dict", path=reference, remedy=EXAMPLE)
    axes = {}
    for name, values in grid.items():
        try:
            axes[name] = _read_axis(name, values)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                str(error),
                path=reference,
                place=f"parameter {name}",
                remedy="Give each parameter a list of distinct values that JSON can hold.",
            ) from None
    return axes


def _read_axis(name: object, values: object) -> Axis:
    if not isinstance(name, str) or name == "seed":
        raise ValueError("a parameter's name must be a string, and seed is taken")
    # A set's order differs between processes, and shards would disagree on the grid.
    if isinstance(values, str | bytes | Set | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"its values are a {type(values).__name__}, not a list")
    listed = list(islice(values, MAX_AXIS_VALUES + 1))
    if not 1 <= len(listed) <= MAX_AXIS_VALUES:
        raise ValueError(f"it must have from 1 to {MAX_AXIS_VALUES:,} values")
    axis = {_as_text(value): value for value in listed}
    if len(axis) < len(listed):
        raise ValueError("it has the same value twice")
    return axis


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value.encode().decode()  # Protobuf takes valid Unicode only.
    return json.dumps(value, sort_keys=True, default=_from_numpy)


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be stored in the result file")
    return value.tolist()


def _find_experiment(reference: str, folders: Iterable[str]) -> tuple[Experiment, list[Path]]:
    """The experiment, and the files that hold it and its function."""
    if not _REFERENCE.fullmatch(reference) or ".py:" in reference:
        raise InputError(
            f"{reference} is not of the form module:object",
            remedy="For the object sweep in studies/noise.py, write studies.noise:sweep.",
        )
    module_name, _, object_name = reference.partition(":")
    module = _import(module_name, list(folders))
    file = getattr(module, "__file__", None)
    experiment = getattr(module, object_name, None)
    if not isinstance(experiment, Experiment) or not callable(experiment.function):
        problem = "is not an Experiment of a function" if experiment is not None else "is missing"
        raise InputError(f"{object_name} {problem}", path=file or module_name, remedy=EXAMPLE)
    function = experiment.function
    home = inspect.getmodule(function.func if isinstance(function, partial) else function)
    files = dict.fromkeys([file, getattr(home, "__file__", None)])
    return experiment, [Path(path) for path in files if path and Path(path).is_file()]


def _import(module_name: str, folders: list[str]) -> Any:
    sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]
    try:
        # What the module prints must not end up in a command's JSON.
        with redirect_stdout(sys.stderr), current_imports(module_name):
            return importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise InputError(
                f"there is no module {module_name} in {' or '.join(folders)}",
                remedy="Check the name, or install the package that holds it.",
            ) from None
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"
        ]
        raise InputError(
            f"importing {module_name} failed ({describe(error)})",
            path=frames[0].filename if frames else None,
            place=f"line {frames[0].lineno}" if frames else None,
            remedy="Fix the module.",
        ) from None
