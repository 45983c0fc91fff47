"""Reads the dependencies that a revision declares, from requirements, project and lock files.

Where files disagree, the first of these decides: lock files; ``requirements.txt`` and
``requirements.in``, with what they include; ``pyproject.toml``, ``setup.cfg`` and ``setup.py``;
other requirements and constraints files.
"""

import ast
import configparser
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nightbench.errors import describe
from nightbench.formats.hashing import file_sha256
from nightbench.formats.json_files import read_json
from nightbench.formats.text import read_text

_LOCK_FILE = r"(uv|poetry|pdm|Pipfile|requirements)\.lock|pylock(\.[^./]+)?\.toml"
_MAIN_LIST = r"requirements(\.txt|\.in|/(base|main|prod|production|runtime|common)\.(txt|in))"
_OTHER_LIST = r"([^/]*(requirements|constraints)[^/]*|requirements/[^/]+)\.(txt|in|lock)"
_PROJECT_FILE = r"pyproject\.toml|setup\.(cfg|py)"
_KINDS = (_LOCK_FILE, _MAIN_LIST, _PROJECT_FILE, _OTHER_LIST)
"""Where files disagree about a package, the earlier kind decides."""
CONDA_FILE = re.compile(r"environment[^/]*\.ya?ml|conda-lock\.ya?ml|pixi\.(lock|toml)")
TREE_URI = "file:///the-revision"
"""Stands for the checkout's root in an address, so that revisions can be compared."""

_UNREADABLE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    configparser.Error,
)
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_SOURCE_OPTIONS = {"-i", "--index-url", "--extra-index-url", "--no-index", "--trusted-host"}
_ARCHIVE = re.compile(r"#egg=([\w.-]+)|([\w.-]+?)-\d[^/]*\.(?:whl|tar\.gz|zip)(?:#|$)")


@dataclass
class Declared:
    """What one file says about dependencies."""

    rank: int
    """0 for a lock file. A lower rank has more authority."""
    tree: Path
    """The root of its checkout."""
    digest: str
    problem: str | None = None
    """Why it cannot be read."""
    requirements: dict[str, set[str]] = field(default_factory=dict)
    """The requirements for each package, by its canonical name."""
    needed: set[str] = field(default_factory=set)
    """The names without which the project does not run, as opposed to extras and tools."""
    options: list[str] = field(default_factory=list)
    """Lines for a requirements file that say where packages are found."""

    def add(self, texts: Iterable[object], *, is_needed: bool = False) -> None:
        """Add requirements, in one spelling. What is not a requirement is passed over."""
        for text in texts:
            with suppress(InvalidRequirement):
                requirement = Requirement(str(text).replace(self.tree.as_uri(), TREE_URI))
                name = requirement.name = canonicalize_name(requirement.name)
                self.requirements.setdefault(name, set()).add(str(requirement))
                if is_needed:
                    self.needed.add(name)

    def add_links(self, folder: Path) -> None:
        self.options.append(f"-f {folder.resolve().as_uri().replace(self.tree.as_uri(), TREE_URI)}")


def read_declared(tree: Path, files: Iterable[str], folders: Iterable[Path]) -> dict[str, Declared]:
    """Read the dependency files that lie in these folders of a checkout, by their paths in it."""
    declared = {}
    for name, relative in files_in_folders(files, folders):
        rank = next((n for n, kind in enumerate(_KINDS) if re.fullmatch(kind, relative)), None)
        if rank is not None and (tree / name).is_file():
            file = declared[name] = Declared(rank, tree, file_sha256(tree / name))
            try:
                _reader(relative)(tree / name, file)
            except _UNREADABLE as error:
                file.problem = describe(error).removeprefix(f"{tree}/{name}").lstrip(",: ")
    return declared


def files_in_folders(files: Iterable[str], folders: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Yield each file that lies at most one level below a folder, also relative to that folder."""
    prefixes = {f"{folder}/".removeprefix("./") for folder in folders}
    for name in files:
        for prefix in sorted(prefixes):
            if name.startswith(prefix) and name.count("/", len(prefix)) <= 1:
                yield name, name.removeprefix(prefix)


def read_toml(file: Path) -> dict[str, Any]:
    return _parse_toml(read_text(file))


@lru_cache(maxsize=16)
def _parse_toml(text: str) -> dict[str, Any]:
    """A large lock file takes a while, and most revisions share it."""
    return tomllib.loads(text)


def _reader(name: str) -> Callable[[Path, Declared], None]:
    if name.endswith((".txt", ".in")) or "requirements" in name:
        return _read_list
    readers = {
        "pyproject.toml": _read_pyproject,
        "setup.cfg": _read_setup_cfg,
        "setup.py": _read_setup_py,
        "Pipfile.lock": _read_pipfile_lock,
    }
    return readers.get(name, _read_toml_lock)


def _read_list(
    file: Path, declared: Declared, including: tuple[Path, ...] = (), only_limits: bool = False
) -> None:
    """Read pip's format. A local folder is the repository's own code, and no dependency."""
    is_needed = declared.rank <= 1 and not only_limits
    for raw in re.sub(r"\\\r?\n", " ", read_text(file)).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--(hash|config-settings|global-option)\b.*", "", raw).strip()
        option, value = found.groups() if (found := _OPTION.fullmatch(line)) else ("", line)
        if option in ("-r", "--requirement", "-c", "--constraint"):
            other = (file.parent / value).resolve()
            if other.is_file() and other not in including:
                declared.digest += file_sha256(other)
                limits = only_limits or option in ("-c", "--constraint")
                _read_list(other, declared, (*including, other), limits)
            elif "://" in value:
                declared.requirements[value] = {line}
        elif option in ("-f", "--find-links"):
            if "://" in value:
                declared.options.append(line)
            else:
                declared.add_links(file.parent / value)
        elif option in _SOURCE_OPTIONS:
            declared.options.append(line)
        elif value and option in ("", "-e", "--editable"):
            _add_line(value, file.parent, declared, is_needed)


def _add_line(line: str, folder: Path, declared: Declared, is_needed: bool) -> None:
    archive = _ARCHIVE.search(line)
    is_named = re.match(r"[\w.-]+\s*(\[.*\])?\s*($|[@<>=!~;(])", line) and line[0] != "."
    if archive and not re.match(r"[\w.\[\],-]+\s*@", line):
        address = line if "://" in line else _archive_uri(folder / line)
        declared.add([f"{archive[1] or archive[2]} @ {address}"], is_needed=is_needed)
    elif is_named:
        Requirement(line)  # A mistyped pin must not read as no pin.
        declared.add([line], is_needed=is_needed)
    elif "://" in line and not line.startswith("file:"):
        declared.requirements[line] = {line}  # Only uv can tell its name.
        if is_needed:
            declared.needed.add(line)


def _archive_uri(file: Path) -> str:
    """Return a local archive's address, which changes with its content."""
    return file.resolve().as_uri() + (f"#sha256={file_sha256(file)}" if file.is_file() else "")


def _read_pyproject(file: Path, declared: Declared) -> None:
    content = read_toml(file)
    project, tool = content.get("project", {}), content.get("tool", {})
    declared.add(map(Requirement, project.get("dependencies", [])), is_needed=True)
    groups = [project.get("optional-dependencies", {}), content.get("dependency-groups", {})]
    for group in (group for table in groups for group in table.values()):
        declared.add(group)
    for key in ("dev-dependencies", "constraint-dependencies", "override-dependencies"):
        declared.add(tool.get("uv", {}).get(key, []))
    listed = tool.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    for name in [listed] if isinstance(listed, str) else listed:
        _read_list(file.parent / name, declared)
        declared.needed.update(declared.requirements)
    for name, value in tool.get("poetry", {}).get("dependencies", {}).items():
        for entry in [] if name == "python" else value if isinstance(value, list) else [value]:
            table = entry if isinstance(entry, dict) else {"version": entry}
            if "path" not in table:
                text = _from_poetry(name, table)
                declared.add([text], is_needed=not table.get("optional"))


def _from_poetry(name: str, table: dict[str, Any]) -> str:
    """Return a dependency of Poetry's as a standard requirement."""
    if "git" in table or "url" in table:
        return f"{name} @ {_address(table)}"
    clauses = []
    for clause in table.get("version", "*").rpartition("|")[2].replace(" ", "").split(","):
        if found := re.fullmatch(r"([~^])(\d+(?:\.\d+)*)(.*)", clause):
            parts = [int(part) for part in found[2].split(".")]
            nonzero = next((n for n, part in enumerate(parts) if part), len(parts) - 1)
            raised = nonzero if found[1] == "^" else min(1, len(parts) - 1)
            cap = ".".join(map(str, [*parts[:raised], parts[raised] + 1]))
            clauses += [f">={found[2]}{found[3]}", f"<{cap}"]
        elif clause != "*":
            clauses.append(f"=={clause}" if clause[:1].isdigit() else clause)
    return name + ",".join(clauses) + (f" ; {table['markers']}" if "markers" in table else "")


def _address(table: dict[str, Any]) -> str:
    if "git" not in table:
        return str(table["url"])
    reference = next((table[key] for key in ("rev", "ref", "tag", "branch") if key in table), None)
    return f"git+{table['git']}" + (f"@{reference}" if reference else "")


def _read_setup_cfg(file: Path, declared: Declared) -> None:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes="#")
    parser.read_string(read_text(file))
    needed = parser.get("options", "install_requires", fallback="")
    declared.add(needed.splitlines(), is_needed=True)
    if parser.has_section("options.extras_require"):
        for extra in parser["options.extras_require"].values():
            declared.add(extra.splitlines())


def _read_setup_py(file: Path, declared: Declared) -> None:
    """Read the script without running it: any text in it that has a version is a requirement."""
    with suppress(SyntaxError):  # It is for another Python.
        script = ast.parse(file.read_bytes())
        texts = [node.value for node in ast.walk(script) if isinstance(node, ast.Constant)]
        declared.add(text for text in texts if re.match(r"[\w.\[\],-]+\s*[<>=!~@]", str(text)))
        for node in ast.walk(script):
            if isinstance(node, ast.keyword) and node.arg == "install_requires":
                items = getattr(node.value, "elts", [])
                needed = [item.value for item in items if isinstance(item, ast.Constant)]
                declared.add(needed, is_needed=True)


def _read_pipfile_lock(file: Path, declared: Declared) -> None:
    content = read_json(file)
    for group in content.keys() - {"_meta"}:
        for name, table in content[group].items():
            pin = f" @ {_address(table)}" if "git" in table else table.get("version")
            marker = f" ; {table['markers']}" if "markers" in table else ""
            declared.add([f"{name}{pin}{marker}"] if pin else [], is_needed=group == "default")


def _read_toml_lock(file: Path, declared: Declared) -> None:
    """Read the lock file of uv, Poetry or PDM, or a standard pylock.toml."""
    content = read_toml(file)
    packages = content.get("package") or content.get("packages") or []
    indexes = Counter(filter(None, map(_locked_index, packages)))
    # Most packages come from the default index. A mirror in the user's settings replaces that one.
    default = max(indexes, key=indexes.__getitem__, default=None)
    for package in packages:
        source = package.get("source", {})
        if pin := _locked_pin(package, source, file.parent):
            markers = package.get("resolution-markers") or package.get("markers") or []
            markers = package.get("marker") or markers
            markers = [markers] if isinstance(markers, str) else markers
            texts = markers.values() if isinstance(markers, dict) else markers
            # Which extras and groups the user has chosen shows in what is installed.
            usable = [text for text in texts if not re.search("extra|dependency_groups", text)]
            marker = " ; " + " or ".join(f"({text})" for text in usable) if usable else ""
            declared.add([Requirement(f"{package['name']}{pin}{marker}")])
        index = source["url"] if source.get("type") == "legacy" else _locked_index(package)
        if index and "://" not in index:
            declared.add_links(file.parent / index)
        elif index:
            option = "--index-url" if index == default else "--extra-index-url"
            declared.options.append(f"{option} {index}")


def _locked_index(package: dict[str, Any]) -> str | None:
    return package.get("source", {}).get("registry") or package.get("index") or None


def _locked_pin(package: dict[str, Any], source: dict[str, str], folder: Path) -> str | None:
    """Return what follows the name in a locked package's requirement. A local folder has none."""
    kind = source.get("type")
    if {"editable", "virtual", "directory"} & {*source, *package, kind}:
        return None
    if "git" in source:  # uv writes address?tag=v1#commit.
        inner = re.search(r"subdirectory=[^&#]+", source["git"])
        address = re.sub(r"(\?.*)?#", "@", source["git"])
        return f" @ git+{address}" + (f"#{inner[0]}" if inner else "")
    if kind == "git":
        return f" @ git+{source['url']}@{source['resolved_reference']}"
    if "git" in package:
        return f" @ git+{package['git']}@{package['revision']}"
    if "vcs" in package:
        return " @ {type}+{url}@{commit-id}".format_map(package["vcs"])
    place = source if kind != "legacy" else {}
    for table in (place, package, package.get("archive", {})):
        if location := table.get("url") or table.get("path"):
            if "://" in location:
                return f" @ {location}"
            return None if (folder / location).is_dir() else f" @ {_archive_uri(folder / location)}"
    return f"=={package['version']}"
