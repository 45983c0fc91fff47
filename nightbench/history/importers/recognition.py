"""Detects a result file's format from its content, and reads it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, NoReturn

from pydantic import ValidationError

from nightbench.errors import InputError
from nightbench.formats.json_files import parse_json, read_json_records
from nightbench.formats.tables import read_table
from nightbench.formats.text import first_bytes, open_text, read_text
from nightbench.history.importers import (
    compiled_tools,
    general_tools,
    go,
    load_testers,
    plain_files,
    python_tools,
)
from nightbench.history.importers.asv import ASV
from nightbench.history.importers.bencher import BENCHER
from nightbench.history.importers.results import Importer, ResultFile, Results, format_error
from nightbench.progress import OnProgress, ignore_progress
from nightbench.steps import Outcome
from nightbench.workloads.registry import known_workloads

TimeColumn = Literal["required", "optional", "ignored"]

_TOOLS = (
    python_tools.PYTEST_BENCHMARK,
    python_tools.CODSPEED,
    BENCHER,
    compiled_tools.GOOGLE_BENCHMARK,
    python_tools.PYPERF,
    general_tools.HYPERFINE,
    ASV,
    general_tools.GITHUB_ACTION,
    go.GO,
    compiled_tools.CARGO,
    compiled_tools.JMH,
    load_testers.VLLM,
    load_testers.GUIDELLM,
    load_testers.LOCUST,
)
_SNIFF_BYTES = 1024
_TABLE_MAGIC = (b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OPENS_JSON = re.compile(r"^(\{|\[$)", re.MULTILINE)
_OPENS_OBJECTS = re.compile(r"(\[\s*)?\{")
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19]")
_HEADER = re.compile(r"[\w \"/%.]+([,;\t][\w \"/%.]*)+\n")


def read_results(path: Path, *, changed_after_ns: int = 0) -> Outcome:
    """Return the measurements and failures of a file that holds one run."""
    runs = read_file(path, "ignored", changed_after_ns=changed_after_ns)
    if runs is None:
        raise InputError("this is an export of a history", path=path, remedy="Give one run's file.")
    whole = Results("all")
    for results in runs:
        whole.measurements += results.measurements
        whole.failures += results.all_failures(path)
    return Outcome(measurements=whole.pooled_measurements(), failures=whole.failures)


def read_file(
    path: Path,
    time_column: TimeColumn,
    on_progress: OnProgress = ignore_progress,
    changed_after_ns: int = 0,
) -> Sequence[Results] | None:
    """Return the runs in a file or folder, or None if it is an export of a history."""
    file = ResultFile(
        path,
        needs_time=time_column == "required",
        latest_only=time_column == "ignored",
        changed_after_ns=changed_after_ns,
    )
    if path.is_dir():
        if runs := _read_known(file):
            return runs
        remedy = "asv's results and target/criterion are read whole. Of others, name the files."
        raise InputError("this folder is of no known format", path=path, remedy=remedy)
    if first_bytes(path, _SNIFF_BYTES).startswith(_TABLE_MAGIC):
        return _read_text(file, time_column, on_progress)
    with open_text(path, errors="replace") as text:
        start = text.read(_SNIFF_BYTES).lstrip("\ufeff").lstrip()
    if not start and not path.stat().st_size:
        if path.suffix.lower() == ".jsonl":  # The export of an empty history.
            return []
        raise InputError("the file is empty", path=path, remedy="Export it again.")
    if path.suffix.lower() == ".pb":
        return _read_known(replace(file, is_binary=True)) or _refuse(path, "this file")
    if start[:1] not in "{[" and _BINARY.search(start) and not _HEADER.match(start):
        return _read_binary(file)
    if _OPENS_OBJECTS.match(start) and (runs := _read_json(file, is_array=start[0] == "[")):
        return runs
    try:
        return _read_text(replace(file, is_text=True), time_column, on_progress)
    except InputError:
        # Output that was captured with a line above the JSON is no table gone wrong.
        if not start.startswith(("{", "[", "window.")) and _OPENS_JSON.search(start):
            parse_json(read_text(path), path)
        raise


def _importers() -> Iterator[Importer]:
    """Yield the importers in order. A workload's are imported only if no earlier one matches."""
    yield from _TOOLS
    for workload in known_workloads().values():
        yield from resolve_name(workload.importers) if workload.importers else ()


def _read_known(file: ResultFile) -> list[Results]:
    for importer in _importers():
        if importer.recognises(file):
            try:
                return list(importer.read(file)) or [Results(importer.name)]
            except ValidationError as error:
                raise format_error(error, file.path, importer.name) from None
    return []


def _refuse(path: Path, what: str) -> NoReturn:
    raise InputError(
        f"{what} is of no known format",
        path=path,
        remedy=f"These are read: {', '.join(tool.name for tool in _importers())}, an export of a "
        "history, a flat JSON object, and a table with the columns name, value and time.",
    )


def _read_binary(file: ResultFile) -> list[Results]:
    """Read a file with control characters, which may also be a log with a progress bar."""
    for offered in (replace(file, is_text=True), replace(file, is_binary=True)):
        with suppress(InputError):
            if runs := _read_known(offered):
                return runs
    _refuse(file.path, "this file")


def _read_json(file: ResultFile, *, is_array: bool) -> list[Results]:
    """Return the runs in a JSON file, or none if its records are table rows or log lines."""
    contents = (content for _, content in read_json_records(file.path))
    try:
        first = next(contents)
    except InputError:  # One document may be larger than a record of a table.
        first = parse_json(read_text(file.path), file.path)
    runs: list[Results] = []
    for content in chain([first], contents):
        read = _read_known(replace(file, document=content)) if isinstance(content, dict) else []
        if not read and runs:
            _refuse(file.path, "part of this JSON")
        if not read:
            is_alone = not is_array and next(contents, None) is None
            return _read_flat(replace(file, document=first)) if is_alone else []
        runs += read
    return _as_one_run(runs) if is_array and not any(run.time for run in runs) else runs


def _read_flat(file: ResultFile) -> list[Results]:
    if "nightbench_record" in file.document or not plain_files.is_flat_json(file):
        return []
    try:
        return [plain_files.read_flat_json(file)]
    except ValidationError as error:
        raise format_error(error, file.path, "JSON") from None


def _as_one_run(parts: list[Results]) -> list[Results]:
    """Join the items of a JSON array, which are the benchmarks of one run."""
    whole = replace(parts[0], measurements=[], failures=[], missing=[], as_released=None)
    for part in parts:
        whole.missing += part.missing
        whole.failures += part.failures
        if part.measurements:
            name = whole.distinct(part.measurements[0].benchmark, part.measurements[0].parameters)
            whole.measurements += [
                item.model_copy(update={"benchmark": name}) for item in part.measurements
            ]
    return [whole]


def _read_text(
    file: ResultFile, time_column: TimeColumn, on_progress: OnProgress
) -> Sequence[Results] | None:
    path = file.path
    try:
        columns = _columns(path)
    except InputError:
        if runs := _read_known(file):
            return runs
        raise
    if "nightbench_record" in columns:
        return None
    if not {"name", "value"} <= columns and (runs := _read_known(file)):
        return runs
    timed = time_column == "required" or (time_column == "optional" and "time" in columns)
    try:
        return plain_files.read_plain_table(path, timed=timed, on_progress=on_progress)
    except InputError:
        if columns & {"name", "value"}:
            raise
        _refuse(path, "this file")


def _columns(path: Path) -> set[str]:
    """Return which of the columns of a plain table or an export the file has."""
    columns = {**plain_files.PLAIN_COLUMNS, "nightbench_record": []}
    first = next(read_table(path, columns, required=[]), None)
    return set(first.cells) if first else set()
