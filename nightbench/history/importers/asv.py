"""Reads the results folder of airspeed velocity, or one file in it, in format 1 or 2.

The machine's name is the testbed, and the environment is the parameter ``asv_env``. Results of an
older version of a benchmark get the parameter ``asv_version``, so that an edit to the benchmark is
not taken for a change in speed.
"""

import ast
import itertools
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator

from nightbench.errors import InputError
from nightbench.formats.json_files import read_json
from nightbench.formats.text import read_text
from nightbench.formats.units import base_unit
from nightbench.history.importers.results import Importer, ResultFile, Results, parse
from nightbench.history.records import UtcTime, with_setting
from nightbench.model import Parameters

NAME = "asv"
ASV_CONF_FILES = ("asv.conf.json", "asv.conf.jsonc")
_KIND = re.compile(r"(timeraw|time|peakmem|mem)(?-i:[_A-Z])", re.IGNORECASE)
_METRICS = {
    "time": ("wall_time", "s"),
    "timeraw": ("raw_time", "s"),
    "peakmem": ("peak_memory", "B"),
    "mem": ("object_size", "B"),
}
_MACHINE_FOLDERS = ("", "*/", "results/*/", ".asv/results/*/")
_PLAIN_LITERAL = re.compile(r"""[-\d.e+]{1,30}|True|False|u?'[^'\\]*'|u?"[^"\\]*\"""")


def _listed(value: object) -> object:
    return value if isinstance(value, list) or value is None else [value]


class _Result(BaseModel):
    result: Annotated[list[float | None] | None, BeforeValidator(_listed)] = None
    """One for each combination: None if it failed, NaN if it was skipped."""
    params: list[list[str]] | None = None
    version: str | None = None


class _File(BaseModel, coerce_numbers_to_str=True):
    version: Literal[1, 2]
    commit_hash: str
    date: UtcTime
    env_name: str | None = None
    python: str = ""
    requirements: dict[str, Any] = {}
    params: dict[str, Any] = {}
    result_columns: list[str] = []
    results: dict[str, Any]
    benchmark_version: dict[str, str | None] = {}


class _Description(BaseModel):
    param_names: list[str] = []
    unit: str = ""
    version: str | None = None
    version_alts: list[str] = []


def metric_and_unit(name: str, unit: str) -> tuple[str, str]:
    """Return the metric and unit that a benchmark's name implies. ``track_`` has its own unit."""
    if kind := _KIND.match(name.rpartition(".")[2]):
        return _METRICS[kind[1].lower()]
    plain, factor = base_unit(unit)
    return "value", "" if unit == "unit" else plain if factor == 1 else unit


def parameter_axes(names: list[str], spellings: list[list[str]]) -> dict[str, list[Any]]:
    """Return each parameter's values, parsing numbers and text from the ``repr`` asv keeps."""
    if not len(set(names)) == len(names) == len(spellings):
        names = [f"param{number}" for number in range(1, len(spellings) + 1)]
    axes: dict[str, list[Any]] = {}
    for name, axis in zip(names, spellings, strict=True):
        values = [_literal(spelling) for spelling in axis]
        are_distinct = len(set(map(str, values))) == len(set(values)) == len(values)
        axes[name] = values if are_distinct else axis
    return axes


def asv_conf_file(path: Path) -> Path | None:
    """Return asv.conf.json, given that file or its folder."""
    return next(filter(Path.is_file, [path, *(path / name for name in ASV_CONF_FILES)]), None)


def read_asv_conf(file: Path) -> dict[str, Any]:
    import json5  # Slow to import.

    remedy = "Fix it. asv reads it as JSON5."
    try:
        conf = json5.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        cause = str(error).replace("<string>:", "line ")
        raise InputError(f"this is not JSON5 ({cause})", path=file, remedy=remedy) from None
    if not isinstance(conf, dict):
        raise InputError("this holds no object", path=file, remedy=remedy)
    return conf


def _literal(spelling: str) -> str | int | float:
    try:
        value = ast.literal_eval(spelling) if _PLAIN_LITERAL.fullmatch(spelling) else spelling
    except (SyntaxError, ValueError):
        return spelling
    is_plain = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else spelling


def _read(source: ResultFile) -> list[Results]:
    paths = _result_files(source.path) if source.path.is_dir() else [source.path]
    if source.latest_only and paths:
        paths = [max(paths, key=lambda path: path.stat().st_mtime_ns)]
    folders = {path: path.absolute().parent.parent for path in paths}
    described = {folder: _descriptions(folder) for folder in set(folders.values())}
    runs = [
        _read_run(source.document or read_json(path), path, described[folders[path]])
        for path in paths
    ]
    repositories = {folder: _repository(folder) for folder in described}
    for run, path in zip(runs, paths, strict=True):
        run.repository = repositories[folders[path]]
    return sorted(runs, key=lambda run: str(run.time))


def _result_files(folder: Path) -> list[Path]:
    machines = [
        file for inside in _MACHINE_FOLDERS for file in folder.glob(f"{inside}machine.json")
    ]
    return sorted(
        {file for machine in machines for file in machine.parent.glob("*.json")} - {*machines}
    )


def _repository(results_folder: Path) -> str | None:
    """Return the project's address from the asv.conf.json above ``results`` or ``.asv/results``."""
    file = next(filter(None, map(asv_conf_file, results_folder.parents[:2])), None)
    with suppress(InputError):  # The results can do without links.
        conf = read_asv_conf(file) if file else {}
        page = re.fullmatch(r"(.+?)(/-)?/commits?/?", str(conf.get("show_commit_url")))
        return page[1] if page else str(conf.get("repo", ""))
    return None


def _descriptions(folder: Path) -> dict[str, _Description]:
    path = folder / "benchmarks.json"
    content = read_json(path) if path.is_file() else None
    if not isinstance(content, dict):
        return {}
    content.pop("version", None)
    return {name: parse(_Description, fields, path, NAME) for name, fields in content.items()}


def _read_run(content: object, path: Path, described: dict[str, _Description]) -> Results:
    """Read one result file. It is dated by its commit, since asv may measure old commits."""
    file = parse(_File, content, path, NAME)
    machine = str(file.params.get("machine") or path.absolute().parent.name)
    results = Results(NAME, file.date, file.commit_hash, testbed=machine, commit_time=file.date)
    pins = [f"{name}{version or ''}" for name, version in sorted(file.requirements.items())]
    environment = file.env_name or "-".join([f"py{file.python}", *pins])
    results.setting = {"asv_env": environment}
    for name, stored in file.results.items():
        if file.version == 2 and isinstance(stored, list):
            fields = dict(zip(file.result_columns, stored, strict=False))
        else:
            fields = stored if isinstance(stored, dict) else {"result": stored}
            fields = fields | {"version": file.benchmark_version.get(name)}
        result = parse(_Result, fields, path, f"{NAME} for {name}")
        if result.result and len(result.result) != math.prod(map(len, result.params or [])):
            raise InputError(
                "the values do not match the parameters",
                path=path,
                place=name,
                remedy="Run asv on this commit again, or delete the file.",
            )
        _add(results, name, result, described.get(name, _Description()), environment)
    return results


def _add(results: Results, name: str, result: _Result, about: _Description, env: str) -> None:
    if result.result is None:
        results.fail(name, "it failed")
        return
    axes = parameter_axes(about.param_names, result.params or [])
    shared: Parameters = {"asv_env": env}
    # The benchmark's code has changed since. asv hides such results; we keep a separate series.
    if about.version and result.version not in (None, about.version, *about.version_alts):
        shared["asv_version"] = str(result.version)[:8]
    metric, unit = metric_and_unit(name, about.unit)
    for values, value in zip(itertools.product(*axes.values()), result.result, strict=False):
        own = dict(zip(axes, values, strict=True))
        if value is None:
            results.fail(name, with_setting("it failed", own))
        elif not math.isnan(value):
            results.add_value(name, metric, value, unit, parameters=own | shared)


def _recognises(file: ResultFile) -> object:
    return _result_files(file.path) if file.path.is_dir() else file.has("commit_hash", "results")


ASV = Importer(f"{NAME}'s results folder", _recognises, _read)
