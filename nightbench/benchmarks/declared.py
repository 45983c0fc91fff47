"""The benchmarks that the settings declare, and the choice of some by name."""

from collections.abc import Sequence
from dataclasses import replace

from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.model import OWN_PREFIX, Benchmark
from nightbench.settings.loading import Settings


def declared_benchmarks(settings: Settings) -> list[Benchmark]:
    return [
        Benchmark(name, table, settings.folder, settings.history.testbed)
        for name, table in settings.benchmarks.items()
    ]


def split_selection(settings: Settings, names: Sequence[str]) -> list[Benchmark]:
    """Return the declared benchmarks that ``names`` choose. ``SUITE.MEMBER`` chooses a member."""
    declared = {table.name: table for table in declared_benchmarks(settings)}
    chosen: dict[str, list[str]] = {}
    for given in names:
        name = given if given in declared else given.removeprefix(OWN_PREFIX)
        owners = [
            key
            for key, table in declared.items()
            if key == name or (table.settings.suite_path and name.startswith(f"{key}."))
        ]
        if not owners:
            listed = f"Choose from {', '.join(declared)}, or a suite's member as SUITE.MEMBER."
            fallback = listed if declared else "Declare it as [benchmarks.NAME] in the settings."
            raise InputError(
                f"there is no benchmark {given!r}", remedy=suggest(name, declared, fallback)
            )
        chosen.setdefault(max(owners, key=len), []).append(name)
    return [
        replace(declared[key], only=() if key in parts else tuple(parts))
        for key, parts in chosen.items()
    ]
