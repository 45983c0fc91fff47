"""Packs every run and value of the history into the page, for its script to draw.

The script unpacks a series only when it comes into view; templates/data.js is the other half.
"""

import base64
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from nightbench.formats.units import base_unit, prefixed_units
from nightbench.history.detection.noise import Floats
from nightbench.history.review.assessment import Assessment, Review
from nightbench.model import Series
from nightbench.render import changes
from nightbench.render.report.links import Links

# How many of a double's eight bytes are kept: about six digits, four, and two. The page shows
# three digits of a value, and a margin is a small part of one.
_VALUE_BYTES, _ESTIMATE_BYTES, _MARGIN_BYTES = 4, 3, 2
_PARAMETERS_IN_NAME = re.compile(r"(\[.*\]|(/[\w:=-]*\d)+)$")
"""As pytest writes ``sort[100]``, and Google Benchmark and Go ``Sort/100``."""


def pack(review: Review, links: Links) -> dict[str, Any]:
    """Return the data of all charts, ready to be written as JSON.

    A run has its place on the time axis and its own time. These differ where runs were not measured
    in the order of their commits.
    """
    axis = review.assessments[0].points.axis
    ordered = [review.runs[run_id] for run_id in axis.ids]
    numbers = {run.id: number for number, run in enumerate(ordered)}
    runs = [
        [
            run.id,
            round(1000 * place),
            round(1000 * run.time.timestamp()),
            run.commit,
            changes.revision(run),
            links.commit(run),
            links.run(run.dagster_run_id),
        ]
        for run, place in zip(ordered, axis.times.tolist(), strict=True)
    ]
    arrays = _Arrays()
    packed = {
        changes.series_anchor(found.series): _pack_series(found, arrays, numbers)
        for found in review.assessments
    }
    families = _families([found.series for found in review.assessments])
    for number, family in enumerate(families):
        for anchor, variant in family.items():
            packed[anchor] |= {"family": number, "variant": variant}
    units = {found.series.unit for found in review.assessments}
    return {
        "runs": runs,
        "series": packed,
        "families": [list(family) for family in families],
        "scales": {unit: prefixed_units(unit) for unit in units},
        "arrays": arrays.packed,
    }


class _Arrays:
    """Compressed arrays of numbers. Equal ones, such as the runs of a suite, are stored once."""

    def __init__(self) -> None:
        self.packed: list[tuple[int, str]] = []
        self._numbers: dict[tuple[int, int], int] = {}

    def add(self, array: ArrayLike, kept_bytes: int = _VALUE_BYTES) -> int:
        """Return the array's number. Whole numbers are kept exactly, and others are rounded."""
        values = np.asarray(array, np.float64)
        key = (xxhash.xxh3_128_intdigest(values.tobytes()), kept_bytes)
        if key not in self._numbers:
            self._numbers[key] = len(self.packed)
            is_whole = np.array_equal(values, np.rint(values))
            self.packed.append((len(values), _encode(values, 8 if is_whole else kept_bytes)))
        return self._numbers[key]


def _encode(values: Floats, kept_bytes: int) -> str:
    """Return the doubles' first bytes, then their second and so on, which compresses well."""
    half_of_the_rest = np.uint64(2 ** (8 * (8 - kept_bytes)) // 2)
    rounded = (values.view(np.uint64) + half_of_the_rest).astype(">u8")
    planes = rounded.view(np.uint8).reshape(-1, 8)[:, :kept_bytes].T
    return base64.b64encode(zlib.compress(planes.tobytes(), level=1)).decode()


def _pack_series(found: Assessment, arrays: _Arrays, numbers: dict[str, int]) -> dict[str, Any]:
    series, points, trend = found.series, found.points, found.trend
    packed = [arrays.add(array) for array in (points.positions, points.values, points.in_baseline)]
    if trend:
        packed.append(arrays.add(trend.values, _ESTIMATE_BYTES))
        packed.append(arrays.add(trend.margins, _MARGIN_BYTES))
        packed.append(arrays.add(trend.parts))
    long_unit = f" ({series.unit})" if "/" in series.unit or len(series.unit) > 3 else ""
    return {
        "unit": series.unit,
        "unitSize": base_unit(series.unit)[1],
        "axisTitle": series.metric + long_unit,
        "arrays": packed,
        "failures": [numbers[event.run_id] for event in found.failures],
        "band": _band(found),
        "family": None,
    }


def _band(found: Assessment) -> dict[str, float] | None:
    """The band describes measured values from the run at which the baseline's level began."""
    if found.band is None or found.is_compared or not np.isfinite(found.band).all():
        return None
    start = 0
    for change in found.changes:
        # While a regression is open, later changes do not move the baseline.
        if change.regression and change.regression.state == "confirmed":
            break
        start = change.index
    low, high = found.band
    return {"since": int(found.points.positions[start]), "low": low, "high": high}


def _families(every_series: Sequence[Series]) -> list[dict[str, str]]:
    """Return each benchmark that has variants, as the variants' names by their anchors."""
    groups = defaultdict(list)
    for series in every_series:
        stem = _PARAMETERS_IN_NAME.sub("", series.name)
        groups[stem, series.metric, base_unit(series.unit)[0]].append(series)
    return [_variant_names(group) for group in groups.values() if len(group) > 1]


def _variant_names(family: list[Series]) -> dict[str, str]:
    """Name each variant by whatever is not the same for all."""
    traits = [
        [
            series.name.removeprefix(_PARAMETERS_IN_NAME.sub("", series.name)),
            *(f"{key}={value}" for key, value in series.parameters.items()),
            f"testbed {series.testbed}",
            "sample data"
            if series.sample
            else series.input_hash and f"input {series.input_hash:.6}",
        ]
        for series in family
    ]
    shared = {"", *set(traits[0]).intersection(*traits)}
    return {
        changes.series_anchor(series): ", ".join(trait for trait in own if trait not in shared)
        or series.name
        for series, own in zip(family, traits, strict=True)
    }
