"""Records as JSON, with each machine's long list of library versions replaced by a reference."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, NamedTuple

from nightbench.formats.hashing import hash_value
from nightbench.history.findings import Finding, Reference
from nightbench.history.records import IMPORT_JOB, Decision, Entry, Ratios, Run, corrected_direction
from nightbench.model import Measurement
from nightbench.runtime.machine import Machine

Revised = Run | Decision | Finding | Reference | Ratios
"""The records that ``History.merge`` takes. All but ratios may change after they were stored."""
Record = Machine | Entry | Revised
Kind = Literal["machine", "run", "entry", "decision", "finding", "reference", "ratios"]
KINDS: dict[Kind, type[Record]] = {
    "machine": Machine,
    "run": Run,
    "entry": Entry,
    "decision": Decision,
    "finding": Finding,
    "reference": Reference,
    "ratios": Ratios,
}
"""Each kind refers only to those before it."""

_RUN_STATUSES = ["unfinished", "passed", "failed"]


class PlainRow(NamedTuple):
    """A measurement that has only the usual fields, in the form in which it is stored."""

    benchmark: str
    metric: str
    unit: str
    samples: list[float]
    lower_is_better: bool | None

    def measurement(self) -> Measurement:
        return Measurement(**self._asdict())


_USUAL_FIELDS = PlainRow._fields
_RARE_FIELDS = [name for name in Measurement.model_fields if name not in _USUAL_FIELDS]


def kind_of(record: Record) -> Kind:
    return next(kind for kind, model in KINDS.items() if isinstance(record, model))


def revision(record: Record) -> int:
    """Return a number that is higher for the newer of two copies of a record."""
    if isinstance(record, Run):
        # Importing a file again may tell more about its commit.
        known = [record.commit_time, record.commit_depth, record.repository]
        added = sum(map(bool, known)) if record.job == IMPORT_JOB else 0
        return _RUN_STATUSES.index(record.status) + added
    if isinstance(record, Finding | Reference):
        return record.revision
    return int(isinstance(record, Decision) and record.undone is not None)


def machine_id(machine: Machine) -> str:
    # Without the defaults, so that a new field leaves the ids of known machines as they are.
    return hash_value(machine.model_dump(exclude_defaults=True))


def pack(record: Record, refer: Callable[[Machine], str]) -> dict[str, Any]:
    if isinstance(record, Entry):
        content = record.model_dump(exclude={"outcome": {"measurements"}})
        measurements = record.outcome.measurements
        machines = {id(measurement.machine): measurement.machine for measurement in measurements}
        references = {at: refer(machine) for at, machine in machines.items() if machine}
        content["outcome"]["measurements"] = [
            _as_row(measurement, references) for measurement in measurements
        ]
        return content
    content = record.model_dump()
    if isinstance(record, Run) and record.machine:
        content["machine"] = refer(record.machine)
    return content


def unpack(kind: Kind, content: dict[str, Any], look_up: Callable[[str], Machine]) -> Any:
    """Raises one of ``UNPACKING_ERRORS`` for anything that ``pack`` did not make."""
    holders = [content]
    if kind == "entry":
        holders = list(map(measurement_fields, content["outcome"]["measurements"]))
        content["outcome"]["measurements"] = holders
    for holder in holders:
        if holder.get("machine"):
            holder["machine"] = look_up(holder["machine"])
    return KINDS[kind].model_validate(content)


def measurement_fields(packed: list[Any] | dict[str, Any]) -> dict[str, Any]:
    if isinstance(packed, dict):  # Version 1 of the history, the export and the shared copy.
        return packed | {"lower_is_better": corrected_direction(packed["benchmark"], packed)}
    fields = dict(zip(_USUAL_FIELDS, packed, strict=False))
    return fields | packed[-1] if len(packed) > len(_USUAL_FIELDS) else fields


def _as_row(measurement: Measurement, references: dict[int, str]) -> list[Any]:
    """Return a measurement as a list, which takes a fifth of the space of an object."""
    fields = vars(measurement)
    row = [fields[name] for name in _USUAL_FIELDS]
    rare = {name: fields[name] for name in _RARE_FIELDS if fields[name] not in (None, {})}
    if measurement.machine:
        rare["machine"] = references[id(measurement.machine)]
    return [*row, rare] if rare else row


UNPACKING_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
)


def to_json(content: object) -> str:
    """Return JSON that, unlike pydantic's, keeps the NaN that a table or a chart may hold."""
    return json.dumps(content, separators=(",", ":"), default=datetime.isoformat)
