"""Lets any script add its results to the history."""

import math
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nightbench.errors import InputError
from nightbench.history.provenance import describe_run
from nightbench.history.records import IMPORT_JOB, imported_entry, with_setting
from nightbench.history.review.acceptance import accept_trailers
from nightbench.history.rules import rules_of
from nightbench.history.store.history import History
from nightbench.model import Measurement, Parameters
from nightbench.settings.loading import home_folder, load_settings
from nightbench.steps import Failure, Outcome


def record(
    name: str,
    metrics: Mapping[str, Any],
    parameters: Mapping[str, Any] | None = None,
    *,
    units: Mapping[str, str] | None = None,
) -> None:
    """Add one run to the history under ``NIGHTBENCH_HOME``. Many processes may do so at once.

    Each metric is a series, whose value is a number or a list of samples, also of numpy or torch.
    NaN is recorded as a failure. Other ``parameters`` make other series.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError("the results have no name", remedy='Write record("NAME", {"loss": 0.3}).')
    if not isinstance(metrics, Mapping) or not metrics:
        raise InputError(f"{name} has no metrics", remedy='Give a dict, such as {"loss": 0.3}.')
    samples = {str(metric): as_samples(value) for metric, value in metrics.items()}
    if wrong := [metric for metric, values in samples.items() if not values]:
        raise InputError(
            f"{wrong[0]} of {name} is no number",
            remedy="Give a number or a list of them, or make it one of the parameters.",
        )
    setting = as_parameters(parameters or {})
    outcome = outcome_of(name, samples, setting, units or {})
    settings = load_settings()
    with History(home_folder()) as history:
        run = describe_run(
            *(uuid.uuid4().hex, IMPORT_JOB, {}),
            *(settings.history, Path.cwd(), history.last_baseline_run()),
        )
        status = "failed" if outcome.failures else "passed"
        run = run.model_copy(update={"status": status, "dagster_run_id": None})
        entry = imported_entry(run.id, run.id, run.time, name, setting, outcome)
        history.record(run, entry)
        accept_trailers(history, run, entry, rules_of(settings))


def outcome_of(
    name: str, samples: Mapping[str, list[float]], parameters: Parameters, units: Mapping[str, str]
) -> Outcome:
    measurements, failures = [], []
    for metric, values in samples.items():
        if all(map(math.isfinite, values)):
            unit = units.get(metric, "")
            measurements.append(
                Measurement(
                    benchmark=name, metric=metric, unit=unit, samples=values, parameters=parameters
                )
            )
        else:
            message = with_setting(f"{metric} is NaN or infinite", parameters)
            failures.append(Failure(benchmark=name, message=message))
    return Outcome(measurements=measurements, failures=failures)


def as_samples(value: Any) -> list[float]:
    """Return a number or a flat list of numbers as samples. Anything else gives none."""
    value = _built_in(value)
    values = [_built_in(item) for item in value] if isinstance(value, list | tuple) else [value]
    if any(isinstance(value, str | bytes) for value in values):
        return []
    try:
        return [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        return []


def as_parameters(given: Mapping[Any, Any]) -> Parameters:
    plain = {str(key): _built_in(value) for key, value in given.items()}
    return {key: value if _is_plain(value) else str(value) for key, value in plain.items()}


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _built_in(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
