"""A revision in a temporary work tree, made ready to run the team's benchmarks."""

import filecmp
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nightbench.benchmarks.case import Case
from nightbench.errors import InputError
from nightbench.model import Benchmark, Commit, Parameters
from nightbench.revisions.repository import Repository
from nightbench.revisions.untracked import lend
from nightbench.runtime.git import git, records

_CARGO_VARIABLES = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR")
_WORD = re.compile(r"[\w./-]{1,200}")


@dataclass(frozen=True)
class Revision:
    commit: Commit
    checkout: Path
    """The user's own."""
    tree: Path
    created: float = field(default_factory=time.time, compare=False)
    _furnished: set[object] = field(default_factory=set, compare=False, repr=False)
    """What has been lent or taken. Doing that twice could undo a set-up."""

    def case(self, benchmark: Benchmark, parameters: Parameters) -> Case:
        settings = benchmark.settings
        folder = self._folder_of(benchmark)
        folder.mkdir(parents=True, exist_ok=True)
        builds = bool(settings.prepare or (settings.setup and not settings.setup_function))
        for names, may_be_written in ((settings.inputs, False), (settings.untracked, builds)):
            for path in _paths(benchmark, names):
                if self._is_first(path):
                    lend(path, self._counterpart(path), may_be_written=may_be_written)
        # An editable install points at the user's checkout, and would make all revisions equal.
        packages = [folder, folder / "src", self.tree, self.tree / "src"]
        packages += [each for each in self._editable_folders() if each not in packages]
        environment = {
            "PATH": os.pathsep.join(self._search_path("PATH")),
            "PYTHONPATH": os.pathsep.join([*map(str, packages), *self._search_path("PYTHONPATH")]),
        }
        for name in os.environ.keys() & _CARGO_VARIABLES:
            environment[name] = str(self.tree.with_name(f"{self.tree.name}.cargo"))
        return Case(
            benchmark, parameters, folder, environment, stands_in=(self.checkout, self.tree)
        )

    def take_suite(self, benchmark: Benchmark, source: "Revision") -> None:
        """Replace the files of the benchmark's ``suite`` with those of ``source``."""
        for path in _paths(benchmark, benchmark.settings.suite):
            if self.checkout.is_relative_to(path):
                raise InputError(
                    f"the suite of {benchmark.name} is the whole repository",
                    remedy="Name only the benchmark's own files, or both revisions are the same.",
                )
            theirs, ours = source._counterpart(path), self._counterpart(path)
            if not theirs.exists() and not path.exists():
                raise InputError(
                    f"there is no such file or folder at {source.commit}",
                    path=path,
                    remedy=f"Check suite of the benchmark {benchmark.name}.",
                )
            if theirs != ours and theirs.exists() and self._is_first((path, source.tree)):
                _mirror(theirs, ours)

    def edited_files(self, benchmark: Benchmark, other: "Revision") -> list[str]:
        """The files that the benchmark's table names, and that differ in ``other``."""
        settings = benchmark.settings
        names = _WORD.findall(settings.command or "")
        for reference in filter(None, (settings.function, settings.setup_function)):
            module = reference.rpartition(":")[0]
            stem = module.replace(".", "/")
            names += [module, f"{stem}.py", f"src/{stem}.py", f"{stem}/__init__.py"]
        files = [name for name in names if (self._folder_of(benchmark) / name).is_file()]
        return self.edited(benchmark, files, other)

    def edited(self, benchmark: Benchmark, names: Sequence[str], other: "Revision") -> list[str]:
        """Of the files in or below ``names``, those that ``other`` has with another content."""
        theirs = other.files(benchmark, names)
        return [
            name
            for name, file in self.files(benchmark, names).items()
            if name in theirs and not filecmp.cmp(file, theirs[name], shallow=False)
        ]

    def files(self, benchmark: Benchmark, names: Sequence[str]) -> dict[str, Path]:
        """The revision's own in or below ``names``, by their place in the repository."""
        paths = [self._counterpart(path) for path in _paths(benchmark, names)]
        return {
            str(file.relative_to(self.tree)): file
            for path in paths
            if path.is_relative_to(self.tree)
            for file in _tracked(path)
            if file.is_file()
        }

    def _is_first(self, deed: object) -> bool:
        is_first = deed not in self._furnished
        self._furnished.add(deed)
        return is_first

    def _folder_of(self, benchmark: Benchmark) -> Path:
        return self._counterpart(benchmark.folder.resolve())

    def _counterpart(self, path: Path) -> Path:
        if not path.is_relative_to(self.checkout):
            return path
        return self.tree / path.relative_to(self.checkout)

    def _editable_folders(self) -> Iterator[Path]:
        """Ours, for each folder of the checkout that an environment on PATH has installed."""
        environments = dict.fromkeys(Path(each).parent for each in os.get_exec_path())
        for environment in environments:
            for file in sorted(environment.glob("lib/python*/site-packages/*.pth")):
                lines = os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []
                for folder in (Path(line).resolve() for line in lines if line.startswith("/")):
                    if folder.is_relative_to(self.checkout):
                        yield self._counterpart(folder)

    def _search_path(self, variable: str) -> Iterator[str]:
        for entry in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            if (counterpart := self._counterpart(Path(entry))) != Path(entry):
                yield str(counterpart)
            yield entry


@contextmanager
def checked_out(
    repository: Repository, commit: Commit, benchmarks: Iterable[Benchmark] = ()
) -> Iterator[Revision]:
    """What ``benchmarks`` ask to be lent is not copied from the working tree."""
    lent = {
        path
        for each in benchmarks
        for path in _paths(each, [*each.settings.inputs, *each.settings.untracked])
    }
    with repository.work_tree(commit, lent) as tree:
        # By the files' clock, which is coarser than ours.
        yield Revision(commit, repository.root, tree, created=tree.parent.stat().st_mtime)


def _paths(benchmark: Benchmark, names: Iterable[str]) -> list[Path]:
    return [Path(os.path.normpath(benchmark.folder.resolve() / name)) for name in names]


def _tracked(path: Path) -> list[Path]:
    """Not what a set-up has built there."""
    if not path.exists():
        return []
    folder, name = (path, ".") if path.is_dir() else (path.parent, path.name)
    if not any((each / ".git").exists() for each in (folder.resolve(), *folder.resolve().parents)):
        return []
    listed = [folder / each for each in records(git(folder, "ls-files", "-z", "--", name))]
    return [file for file in listed if file.is_symlink() or file.is_file()]


def _mirror(source: Path, target: Path) -> None:
    if any(each.is_symlink() for each in (target, *target.parents)):
        return  # It is lent, or the revision's own link: writing would leave the temporary folder.
    for file in _tracked(target):
        file.unlink()
    for file in _tracked(source):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        shutil.copy(file, copy, follow_symlinks=False)
        shutil.rmtree(copy.parent / "__pycache__", ignore_errors=True)
