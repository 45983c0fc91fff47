"""Fills a folder with a commit, or with the working tree: whole, or not at all."""

import logging
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from nightbench.runtime.git import Configuration, GitError, git, git_or_none, records

# What decides the content of a checkout, and how missing objects are fetched.
_CARRIED_KEYS = (
    *("filter.", "lfs.", "remote.", "url.", "http.", "credential.", "protocol."),
    *("core.autocrlf", "core.eol", "core.attributesfile", "core.sshcommand", "core.symlinks"),
)


def store_of(source: Path) -> Path:
    return (source / git(source, "rev-parse", "--git-common-dir")).resolve()


def carried_configuration(source: Path) -> Configuration:
    """Return the git settings of ``source`` that a temporary repository needs too."""
    carried = [("lfs.storage", str(store_of(source) / "lfs"))]
    fields = git(source, "config", "--list", "--show-scope", "-z").split("\0")
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        if scope in ("local", "worktree") and key.startswith(_CARRIED_KEYS):
            if key.endswith(".url") and value.startswith("."):
                value = str(source / value)
            carried.append((key, value if has_value else "true"))
    quiet = {"core.hooksPath": os.devnull, "gc.auto": "0", "maintenance.auto": "false"}
    return [*carried, *quiet.items()]


def share_objects(source: Path, folder: Path) -> None:
    """Make a new repository that reads the objects of ``source``, and leaves no entry there."""
    store = store_of(source)
    object_format = git(source, "rev-parse", "--show-object-format")
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--template=", f"--object-format={object_format}")
    (folder / ".git/objects/info/alternates").write_bytes(bytes(store / "objects") + b"\n")
    (folder / ".git/info").mkdir(exist_ok=True)
    for name in ("shallow", "info/attributes"):
        if (store / name).exists():
            shutil.copyfile(store / name, folder / ".git" / name)
    # Builds often take their version from the tags.
    if tags := git(source, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"):
        (folder / ".git/packed-refs").write_text(f"{tags}\n")


_SUBMODULE_MODE = "160000"
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_log = logging.getLogger(__name__)


def check_out(
    source: Path, commit_id: str, tree: Path, configuration: Configuration, own: Path
) -> None:
    """Fill ``tree`` with a commit of ``source``. ``own`` is the user's checkout of ``source``."""
    share_objects(source, tree)
    if not _has(tree, commit_id):  # A submodule that was not updated, or is shallow.
        git(tree, "fetch", "--quiet", "--depth=1", "origin", commit_id, configuration=configuration)
    _fill(tree, commit_id, configuration, store_of(source), own)


def _fill(tree: Path, commit_id: str, configuration: Configuration, store: Path, own: Path) -> None:
    git(tree, "checkout", "--quiet", "--detach", commit_id, configuration=configuration)
    # Git can report success though it had no content for a file.
    wanted = [entry.split("\t", 1) for entry in records(git(tree, "ls-tree", "-rz", commit_id))]
    if missing := [path for _, path in wanted if not os.path.lexists(tree / path)]:
        raise GitError(f"the content of {missing[0]} is missing")
    _refuse_pointers(tree, own, [path for _, path in wanted])
    for details, path in wanted:
        if details.startswith(_SUBMODULE_MODE):
            _check_out_submodule(tree, path, details.split()[2], configuration, store, own)


def _refuse_pointers(tree: Path, own: Path, paths: list[str]) -> None:
    fields = git(tree, "check-attr", "-z", "--stdin", "filter", feed="\0".join(paths)).split("\0")
    stored = [path for path, name in zip(fields[::3], fields[2::3], strict=False) if name == "lfs"]
    pointers = [path for path in stored if _is_pointer(tree / path)]
    if lacking := [path for path in pointers if (own / path).exists() > _is_pointer(own / path)]:
        raise GitError(f"Git LFS left a pointer in place of {lacking[0]}")
    if pointers:
        _log.warning(
            "%s is a Git LFS pointer. If a benchmark reads it, run `git lfs install`.", pointers[0]
        )


def _is_pointer(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(len(_LFS_POINTER)) == _LFS_POINTER


def _check_out_submodule(
    tree: Path, path: str, commit_id: str, configuration: Configuration, store: Path, own: Path
) -> None:
    name = _submodule_name(tree, path)
    sources = list(_submodule_sources(name, path, store, own))
    having = [source for source in sources if _has(source, commit_id)]
    in_place = (own / path / ".git").exists()
    if having or in_place or (name and store / "modules" / name in sources):
        source = (having or sources)[0]
        its_own = source if (source / ".git").exists() else own / path
        check_out(source, commit_id, tree / path, carried_configuration(source), its_own)
    elif not (own / path).is_dir():  # An empty folder is one that the user does without, too.
        if name is None:
            raise GitError(f"the submodule {path} is in none of your folders, and has no address")
        remote = [(key, value) for key, value in configuration if key == "remote.origin.url"]
        git(tree, "submodule", "init", "--", path, configuration=remote)
        address = git(tree, "config", f"submodule.{name}.url")
        settings = [entry for entry in configuration if not entry[0].startswith("remote.")]
        settings.append(("remote.origin.url", address))
        git(tree / path, "init", "--quiet", "--template=")
        fetch = ["fetch", "--quiet", "--depth=1", "origin", commit_id]
        # The address is the commit's, and gets no more trust than git gives a submodule's.
        git(tree / path, *fetch, configuration=[("protocol.file.allow", "never"), *settings])
        _fill(tree / path, commit_id, settings, tree / path / ".git", own / path)


def _submodule_name(tree: Path, path: str) -> str | None:
    listed = git_or_none(tree, "config", "-z", "--file=.gitmodules", "--get-regexp", r"\.path$")
    for key, _, value in (entry.partition("\n") for entry in records(listed or "")):
        if value == path:
            return key.removeprefix("submodule.").removesuffix(".path")
    return None


def _submodule_sources(name: str | None, path: str, store: Path, own: Path) -> Iterator[Path]:
    """Yield the repositories that may have a submodule's commits, since it may have moved."""
    if (own / path / ".git").exists():
        yield own / path
    if name and ".." not in Path(name).parts and (store / "modules" / name / "HEAD").exists():
        yield store / "modules" / name
    listed = git_or_none(own, "ls-files", "--stage", "-z") if own.is_dir() else None
    for entry in records(listed or ""):
        other = own / entry.partition("\t")[2]
        if entry.startswith(_SUBMODULE_MODE) and (other / ".git").exists():
            yield other


def _has(source: Path, commit_id: str) -> bool:
    return git_or_none(source, "cat-file", "-e", f"{commit_id}^{{commit}}") is not None


def tracked_files(tree: Path) -> list[str]:
    """Return the files and symbolic links that a checkout tracks, those of submodules included."""
    files = []
    for name in records(git(tree, "ls-files", "-z")):
        path = tree / name
        if path.is_symlink() or path.is_file():
            files.append(name)
        elif (path / ".git").exists():
            files += [f"{name}/{inner}" for inner in tracked_files(path)]
    return files


def changed_paths(root: Path, left_out: Collection[Path]) -> list[str]:
    """Return the paths that differ from HEAD, with the new files that git does not ignore."""
    everything = ["--untracked-files=all", "--ignore-submodules=none"]  # Whatever is configured.
    status = git(root, "status", "--porcelain", "-z", "--no-renames", *everything)
    entries = [(entry[:2], entry[3:]) for entry in records(status)]
    environments = [(root / path).parent for _, path in entries if path.endswith("/pyvenv.cfg")]
    skipped = tuple(f"{folder}/" for folder in (*left_out, *environments))
    return [
        path.removesuffix("/")
        for state, path in entries
        if state != "??" or not ("__pycache__/" in path or f"{root / path}/".startswith(skipped))
    ]


def copy_changes(root: Path, tree: Path, paths: list[str]) -> None:
    for path in paths:  # First, since a file may have become a folder.
        if (tree / path).is_dir() and not (tree / path).is_symlink():
            shutil.rmtree(tree / path)
        elif os.path.lexists(tree / path):
            (tree / path).unlink()
    copied = []
    for path in dict.fromkeys(paths):
        source, target = root / path, tree / path
        if source.is_symlink() or source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target, follow_symlinks=False)
            copied.append(path)
        elif (source / ".git").exists():
            if head := git_or_none(source, "rev-parse", "--verify", "HEAD"):
                check_out(source, head, target, carried_configuration(source), source)
            else:
                share_objects(source, target)
            copy_changes(source, target, changed_paths(source, ()))
            if head:
                copied.append(path)
    if copied:  # So that they count among the revision's files.
        add = ["add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"]
        git(tree, *add, feed="\0".join(copied))
