"""Runs each set-up command once for each checkout, and again only if another has undone it."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from nightbench.benchmarks.case import Case
from nightbench.errors import NightbenchError
from nightbench.runtime.shell import fill_text

Item = TypeVar("Item")


class SetUps:
    def __init__(self) -> None:
        self._written: dict[Hashable, set[str]] = {}
        """The files that each set-up wrote in its checkout, while they are as it left them."""
        self._latest: dict[Hashable, Hashable] = {}
        """The parameters that each command last ran with."""
        self._errors: dict[Hashable, NightbenchError] = {}
        self._filled_caches: set[Hashable] = set()

    @staticmethod
    def key(case: Case) -> Hashable:
        """Return what is equal for two cases whose set-up commands do the same."""
        if not case.setup_command:
            return None
        settings = case.benchmark.settings
        declared = {name: case.parameters.get(name) for name in settings.parameters}
        texts = [case.setup_command, settings.python or "", *map("=".join, settings.env.items())]
        return case.folder, *(fill_text(text, declared) for text in texts)

    @classmethod
    def group(cls, items: Sequence[Item], case_of: Callable[[Item], Case]) -> list[list[Item]]:
        """Group what shares a set-up command, since another set-up may undo what it made."""
        groups = defaultdict(list)
        for item in items:
            groups[cls.key(case_of(item))].append(item)
        return list(groups.values())

    def run_command(self, case: Case) -> None:
        if case.benchmark.problem:
            raise NightbenchError(case.benchmark.problem)
        command, key = case.setup_command, self.key(case)
        if error := self._errors.get(key):
            raise error
        if not command or (key in self._written and self._latest[case.folder, command] == key):
            return
        tree = case.benchmark.revision.tree if case.benchmark.revision else None
        before = _stamps(tree)
        self._latest[case.folder, command] = key
        try:
            case.run("the set-up", command)
        except NightbenchError as error:
            self._errors[key] = error
            raise
        finally:
            written = {file for file, _ in before ^ _stamps(tree)}
            self._written = {
                other: files for other, files in self._written.items() if files.isdisjoint(written)
            }
        self._written[key] = written

    def prepare(self, case: Case) -> None:
        """Warm a command up, and fill a suite's cache unless another member has."""
        preparation = case.benchmark.preparation
        declared = [case.parameters.get(name) for name in case.benchmark.settings.parameters]
        key = preparation and (
            case.folder,
            *(preparation.options[name] for name in ("caches", "folder", "cache_key")),
            repr(declared),
        )
        if error := self._errors.get(key):
            raise error
        try:
            if not key or key not in self._filled_caches:
                case.set_up(with_command=False)
        except NightbenchError as error:
            if key:
                self._errors[key] = error
            raise
        self._filled_caches.add(key)

    def forget(self, case: Case) -> None:
        self._written.pop(self.key(case), None)


def _stamps(tree: Path | None) -> set[tuple[str, int]]:
    stamps = set()
    for folder, inner, names in os.walk(tree) if tree else ():
        inner[:] = [name for name in inner if name not in (".git", "__pycache__")]
        for name in names:
            with suppress(OSError):
                stamps.add((f"{folder}/{name}", os.lstat(f"{folder}/{name}").st_ctime_ns))
    return stamps
