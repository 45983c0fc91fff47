"""Reads the Bencher Metric Format, in its versions 0 and 1.

Version 0 is ``{benchmark: {measure: {"value": 1}}}``. In version 1, a benchmark has a list of
``{"parameters": ..., "measures": ...}``, and a measure may hold further numbers, such as ``p99``.
"""

import math
import re

from pydantic import BaseModel, RootModel

from nightbench.history.importers.results import Importer, ResultFile, Results
from nightbench.model import Parameters

_NAME = "Bencher Metric Format"
# A file states no units. These are the ones that Bencher gives its built-in measures.
_UNITS = {
    "latency": "ns",
    "throughput": "ops/s",
    "build-time": "s",
    **dict.fromkeys(["file-size", "allocated", "total-bytes", "maximum-bytes"], "B"),
    **dict.fromkeys(["at-t-gmax-bytes", "at-t-end-bytes", "reads-bytes", "writes-bytes"], "B"),
}
_BOUNDS = ("lower_value", "upper_value")
# This ending turns Bencher's alerts off. It is no part of the benchmark's name there either.
_IGNORED = re.compile(r"(_bencher_ignore|BencherIgnore|-bencher-ignore)$")

_Measures = dict[str, dict[str, float | None]]


class _Value(BaseModel):
    value: float | None


class _Variant(BaseModel):
    parameters: Parameters = {}
    measures: _Measures


_Version0 = RootModel[dict[str, dict[str, _Value]]]
_Version1 = RootModel[dict[str, list[_Variant]]]


def _read(source: ResultFile) -> list[Results]:
    results = Results(_NAME)
    if any(isinstance(content, list) for content in source.document.values()):
        for name, variants in source.parse(_Version1, _NAME).root.items():
            for variant in variants:
                _add(results, name, variant.measures, variant.parameters)
    else:
        for name, measures in source.parse(_Version0, _NAME).model_dump().items():
            _add(results, name, measures, {})
    return [results]


def _add(results: Results, name: str, measures: _Measures, stated: Parameters) -> None:
    # To Bencher, 16 and 16.0 are one value.
    parameters: Parameters = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in stated.items()
    }
    for measure, numbers in measures.items():
        slug = measure.lower().replace(" ", "-")
        metric, unit = slug.replace("-", "_") if slug in _UNITS else measure, _UNITS.get(slug, "")
        for statistic, value in numbers.items():
            if statistic not in _BOUNDS:
                results.add_value(
                    _IGNORED.sub("", name),
                    metric if statistic == "value" else f"{statistic}_{metric}",
                    math.nan if value is None else value,
                    unit,
                    parameters=parameters,
                )


def _recognises(file: ResultFile) -> bool:
    contents = file.document.values()
    return all(isinstance(content, list | dict) for content in contents) and any(
        isinstance(part, dict) and ("measures" if isinstance(content, list) else "value") in part
        for content in contents
        for part in (content if isinstance(content, list) else content.values())
    )


BENCHER = Importer(f"the {_NAME}", _recognises, _read)
