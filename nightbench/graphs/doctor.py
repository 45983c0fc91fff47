"""The checks that ``nightbench doctor`` runs for the graphs workload."""

from functools import partial
from pathlib import Path

from nightbench.errors import InputError
from nightbench.graphs.settings import GraphsSettings, Pocket
from nightbench.settings.loading import Settings
from nightbench.workloads.declaration import SAMPLE_DATA, Checks, NotFatalError


def checks(settings: Settings) -> Checks:
    return {"graphs": partial(_check_input, settings.graphs)}


def _check_input(settings: GraphsSettings) -> str:
    if settings.systems is None:
        return SAMPLE_DATA
    from nightbench.graphs.build import find_units
    from nightbench.graphs.labels import LabelTable

    if settings.labels:
        LabelTable(Path(settings.labels))
    units = find_units(Path(settings.systems), Pocket())
    errors = []
    for system in (unit for unit in units if unit.pocket):
        try:
            system.files()
        except InputError as error:
            errors.append(error)
    if errors:
        can_go_on = settings.skip_bad and len(errors) < len(units)
        error_class = NotFatalError if can_go_on else InputError
        raise error_class(f"{len(errors):,} of {len(units):,} systems are incomplete. {errors[0]}")
    return f"{'systems' if units[0].pocket else 'files'}: {len(units):,}"
