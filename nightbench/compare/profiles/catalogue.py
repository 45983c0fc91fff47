"""Names a revision's functions so that the same function has the same name in another."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightbench.compare.sources import MODULE, NATIVE_SUFFIXES, Outline
from nightbench.revisions.repository import Repository

_LIBRARY_FOLDER = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python3[\d.]*t?|rustc/\w+)/")


@dataclass(frozen=True, order=True)
class Function:
    file: str
    name: str


class Catalogue:
    def __init__(self, tree: Path, folder: Path) -> None:
        """``folder`` is where the benchmark runs."""
        self.tree = tree
        self.paths: dict[str, Path] = {}
        """The files that a profile has named, by their labels."""
        self._folder = folder
        self._labels: dict[str, str] = {}
        self._outlines: dict[str, Outline] = {}

    def label(self, file: str) -> str:
        """The path within the repository, or within the folder that a library is installed in."""
        if file not in self._labels:
            path = Path(os.path.normpath(self._folder / file))
            if file.startswith("<"):
                label = file
            elif library := _LIBRARY_FOLDER.match(str(path)):
                label = str(path)[library.end() :]
            elif path.is_relative_to(self.tree):
                label = str(path.relative_to(self.tree))
            else:
                label = path.name
            self._labels[file] = label
            self.paths.setdefault(label, path)
        return self._labels[file]

    def is_own(self, label: str) -> bool:
        return self.path(label) == self.tree / label and not label.startswith("<")

    def path(self, label: str) -> Path:
        return self.paths.get(label, self.tree / label)

    def outline(self, label: str) -> Outline:
        if label not in self._outlines:
            self._outlines[label] = Outline.of(self.path(label))
        return self._outlines[label]

    def at(self, file: str, line: int) -> Function | None:
        label = self.label(file)
        definition = self.outline(label).at(line)
        return Function(label, definition.name) if definition else None

    def native(self, name: str, likely: str) -> Function | None:
        """The repository's function of this name, for a program without debugging information."""
        labels = [label for label, words in self._native_words.items() if name in words]
        holders = [label for label in labels if self.outline(label).named(name)]
        if likely in holders:
            return Function(likely, name)
        return Function(holders[0], name) if len(holders) == 1 and name != MODULE else None

    @cached_property
    def _native_words(self) -> dict[str, set[str]]:
        files = Repository(self.tree).git("ls-files", "-z", "--cached", "--others").split("\0")
        return {
            file: set(re.findall(r"\w+", (self.tree / file).read_text(errors="replace")))
            for file in files
            if Path(file).suffix in NATIVE_SUFFIXES and (self.tree / file).is_file()
        }
