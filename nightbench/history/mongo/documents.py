"""Builds the documents that dashboards read: one for each run of a benchmark.

A document is made when its run starts, so a crash shows as empty ``final_results``. It holds:

- ``model_name`` and ``model_version``: those arguments, or a run's asset and commit.
- ``execution_date`` (the start), ``client_version`` (``"2.7"``) and ``internal_results`` (``[]``).
- Each ``key:value`` of ``db_metadata``, split at the first colon.
- Unless the metadata set them: ``model`` (``model_name``), ``batchsize`` (``bs`` joined by ``-``),
  ``iterations`` (``steps_number``), ``concurr`` (``concurrency``), ``duration``, ``window`` and
  ``warmup``.
- ``opt_NAME`` for each argument but ``db_endpoint``, ``db_metadata``, ``quantile_list`` and those
  that are None. Lists are joined by ``_``, and one named like a password or a key is ``***``.
- ``final_results``: ``xcli_return_code``, and ``xcli_NAME`` for each result. A run's results are
  named ``xcli_BENCHMARK_METRIC[_PARAMETER_VALUE...]``.
- For a run, ``nightbench``: its status, id, job, branch, testbed, measurements and failures.

numpy values, tuples and sets become plain numbers and lists. A pandas object becomes a document by
its labels, or else a list. Integers past 64 bits, other objects, nesting past 60 levels and all
keys become text. In a key, ``.`` and ``$`` become ``_``. A value that would take a document past
15 MiB goes to the GridFS bucket ``COLLECTION.overflow``, and leaves ``{"overflow_file": ID}``.
"""

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Mapping, Set
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import bson
from bson import ObjectId, json_util

from nightbench.history.mongo.connection import MongoDatabase
from nightbench.history.mongo.outbox import Upsert
from nightbench.history.records import IMPORTED_WORKLOAD, Entry, Run, series_of
from nightbench.redaction import MASK, Secrets, mask_urls

MAX_DEPTH = 60
"""The server's own limit is 100."""

_INT64 = range(-(2**63), 2**63)
_UNUSABLE_IN_KEYS = re.compile(r"[.$\x00]")
Document = dict[str, Any]
FORMAT_VERSION = 1
CLIENT_VERSION = "2.7"
_NOT_OPTIONS = ("db_metadata", "db_endpoint", "quantile_list")
_SECRET_OPTION = re.compile(
    r"(^|_)(password|passwd|secret|api_key|(access|auth|api|hf)_token)$", re.I
)
_ARGUMENT_OF = {
    "model": "model_name",
    "iterations": "steps_number",
    "concurr": "concurrency",
    "duration": "duration",
    "window": "window",
    "warmup": "warmup",
}
_NAMES = ("model", "model_name")
_PLACES = ("model_version", "commit", "branch", "testbed")
_MASKED_ALREADY = Secrets()
"""No secrets, for text from the history, which has masked them already."""
BUCKET_SUFFIX = ".overflow"
MAX_DOCUMENT_BYTES = 15 * 2**20
_CHUNK_BYTES = 255 * 2**10
_SMALLEST_FILE_BYTES = 2**12


def storable(value: Any, secrets: Secrets, ancestors: tuple[int, ...] = ()) -> Any:
    if type(value) is float:  # The bulk of any large result.
        return value
    value = _plain(value)
    if value is None or isinstance(value, bool | float | bytes | datetime):
        return value
    if isinstance(value, int):
        # Unlike an int, a Decimal gives its digits however many there are.
        return int(value) if int(value) in _INT64 else str(Decimal(int(value)))
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, Mapping | list | tuple | Set | range):
        if len(ancestors) >= MAX_DEPTH or id(value) in ancestors:
            return _text(secrets.mask(repr(value)))
        ancestors = (*ancestors, id(value))
        if isinstance(value, Mapping):
            return storable_fields(value.items(), secrets, ancestors)
        return [storable(item, secrets, ancestors) for item in value]
    return _text(secrets.mask(str(value)))


def storable_fields(
    fields: Iterable[tuple[object, object]], secrets: Secrets, ancestors: tuple[int, ...] = ()
) -> dict[str, Any]:
    """Build a document. In keys, ``.`` and ``$`` become ``_``; a duplicate gets another ``_``."""
    named = [
        (key, _UNUSABLE_IN_KEYS.sub("_", _text(secrets.mask_name(str(key)))), value)
        for key, value in fields
    ]
    unchanged = {name for key, name, _ in named if isinstance(key, str) and key == name}
    document: dict[str, Any] = {}
    for key, name, value in named:
        if not (isinstance(key, str) and key == name):
            while name in unchanged:
                name += "_"
        while name in document:
            name += "_"
        document[name] = storable(value, secrets, ancestors)
    return document


def _plain(value: Any) -> Any:
    """Convert a value of pandas, numpy, torch or ``array`` to built-in types."""
    if pandas := sys.modules.get("pandas"):  # Slow to import, and not needed unless it has been.
        if value is pandas.NaT or value is pandas.NA:
            return None
        if isinstance(value, pandas.DataFrame | pandas.Series):
            labels = value.keys()
            if labels.is_unique and not isinstance(labels, pandas.RangeIndex):
                return dict(value.items())
            return value.to_numpy().tolist()
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def started_document(document_id: ObjectId, time: datetime, args: Mapping[str, Any]) -> Document:
    secrets = Secrets.current()
    pairs = (str(item).partition(":") for item in _as_list(args.get("db_metadata")))
    fields: Document = {"internal_results": []}
    fields |= {key: value for key, colon, value in pairs if colon}
    if "_id" in fields:
        fields["_id_"] = fields.pop("_id")
    fields |= {
        "final_results": {},
        "execution_date": time,
        "client_version": CLIENT_VERSION,
        "model_name": args.get("model_name"),
        "model_version": args.get("model_version"),
    }
    usual = {field: args.get(argument) for field, argument in _ARGUMENT_OF.items()}
    usual["batchsize"] = None if args.get("bs") is None else _joined(args["bs"], "-")
    options = {
        f"opt_{name}": MASK if _SECRET_OPTION.search(str(name)) else _option(value, secrets)
        for name, value in args.items()
        if name not in _NOT_OPTIONS and value is not None
    }
    given = usual | fields | options
    document = storable_fields(given.items(), secrets)
    for names, mask in ((_NAMES, secrets.mask_name), (_PLACES, mask_urls)):
        texts = [name for name in names if isinstance(given.get(name), str)]
        document |= {name: storable(mask(str(given[name])), _MASKED_ALREADY) for name in texts}
    return {"_id": document_id, **document}


def finished_document(
    started: Document, results: Iterable[tuple[object, object]], return_code: object
) -> Document:
    fields = [(f"xcli_{name}", value) for name, value in results]
    return started | {
        "final_results": storable_fields(
            [("xcli_return_code", return_code), *fields], Secrets.current()
        )
    }


def entry_started(run: Run, entry: Entry, metadata: Mapping[str, str]) -> Document:
    # Like any ObjectId it starts with the time, so that sorting by id sorts by date.
    seconds = (int(run.time.timestamp()) % 2**32).to_bytes(4)
    document_id = ObjectId(seconds + hashlib.sha256(entry.id.encode()).digest()[:8])
    args = {
        "model_name": entry.label if entry.workload == IMPORTED_WORKLOAD else entry.name,
        "model_version": run.commit,
        "db_metadata": [f"{key}:{value}" for key, value in metadata.items()],
    }
    own = {
        "format_version": FORMAT_VERSION,
        "status": "unfinished",
        "run_id": run.id,
        **run.model_dump(include={"job", "commit", "branch", "testbed", "feeds_baseline"}),
        **entry.model_dump(include={"workload", "repeat"}),
    }
    return started_document(document_id, run.time, args) | {
        "nightbench": storable(own, _MASKED_ALREADY)
    }


def entry_finished(run: Run, entry: Entry, metadata: Mapping[str, str]) -> Document:
    results: list[tuple[object, object]] = []
    measurements = []
    for measurement in entry.outcome.measurements:
        series = series_of(measurement, entry, run)
        parameters = (f"{key}_{value}" for key, value in sorted(measurement.parameters.items()))
        results.append(
            ("_".join([measurement.benchmark, measurement.metric, *parameters]), measurement.value)
        )
        # The history has cleaned its text, so only parameters can hold what MongoDB refuses.
        own = {
            "parameters": storable(measurement.parameters, _MASKED_ALREADY),
            "value": measurement.value,
        }
        measurements.append(series.model_dump() | own | {"series_id": series.id})
    document = finished_document(entry_started(run, entry, metadata), results, int(entry.failed))
    document["nightbench"] |= storable(
        {
            "status": "failed" if entry.failed else "passed",
            "error": entry.error,
            "failures": [failure.model_dump() for failure in entry.outcome.failures],
            "numbers": entry.outcome.numbers,
        },
        _MASKED_ALREADY,
    )
    document["nightbench"]["measurements"] = measurements
    return document


def _as_list(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _joined(value: Any, separator: str) -> str:
    return separator.join(map(str, _as_list(value)))


def _option(value: Any, secrets: Secrets) -> Any:
    plain = storable(value, secrets)
    return _joined(plain, "_") if isinstance(plain, list) else plain


def within_limit(upsert: Upsert) -> list[Upsert]:
    """Return the upsert, after the GridFS files that it refers to as ``{"overflow_file": ID}``."""
    excess = len(bson.encode(upsert.document)) - MAX_DOCUMENT_BYTES
    if excess <= 0:
        return [upsert]
    document, files = dict(upsert.document), []
    results = dict(document.get("final_results", {}))
    if results:
        document["final_results"] = results
    # Single results go first, so that the small ones stay where dashboards look for them.
    places = [(results, key) for key in results]
    places += [(document, key) for key in document if key != "final_results"]
    sized = sorted(
        ((len(bson.encode({"": holder[key]})), holder, key) for holder, key in places),
        key=lambda place: -place[0],
    )
    for size, holder, key in sized:
        if excess > 0 and size >= _SMALLEST_FILE_BYTES:
            files += _move_out(holder, key)
            excess -= size - len(bson.encode({"": holder[key]}))
    if excess > 0 and results:
        files += _move_out(document, "final_results")
        document["final_results"]["xcli_return_code"] = results.get("xcli_return_code")
    return [*files, upsert._replace(document=document)]


def restored(value: Any, database: MongoDatabase, collection: str) -> Any:
    """Read back a value that was moved to GridFS. Raise ValueError if its file is incomplete."""
    if not isinstance(value, dict) or "overflow_file" not in value:
        return value
    chunks = database[f"{collection}{BUCKET_SUFFIX}.chunks"]
    found = {part["n"]: part["data"] for part in chunks.find({"files_id": value["overflow_file"]})}
    data = b"".join(found[number] for number in sorted(found))
    if hashlib.sha256(data).hexdigest() != value["overflow_file"]:
        raise ValueError("its overflow file is incomplete")
    return json.loads(data)


def _move_out(holder: dict[str, Any], key: str) -> list[Upsert]:
    data = json.dumps(holder[key], default=json_util.default).encode()
    file_id = hashlib.sha256(data).hexdigest()
    holder[key] = {"overflow_file": file_id}
    chunks = [
        {"_id": f"{file_id}:{n}", "files_id": file_id, "n": n, "data": data[at : at + _CHUNK_BYTES]}
        for n, at in enumerate(range(0, len(data), _CHUNK_BYTES))
    ]
    file = {
        "_id": file_id,
        "filename": f"{key}.json",
        "length": len(data),
        "chunkSize": _CHUNK_BYTES,
        "uploadDate": datetime.now(UTC),
    }
    upserts = [Upsert(f"{BUCKET_SUFFIX}.chunks", chunk) for chunk in chunks]
    return [*upserts, Upsert(f"{BUCKET_SUFFIX}.files", file)]
