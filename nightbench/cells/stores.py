"""Writes AnnData stores and ``.h5ad`` files.

An output appears whole or not at all, and replaces nothing but an earlier output.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import anndata
import h5py
import zarr

from nightbench.cells.annotations import read_element
from nightbench.cells.locations import StoragePath
from nightbench.cells.matrices import encoding, write_json
from nightbench.errors import InputError, NightbenchError
from nightbench.formats.atomic import atomic_path, replace_directory
from nightbench.formats.json_files import refuse_newer
from nightbench.runtime.staging import staged_folder

FORMAT_VERSION = 1
Kind = Literal["counts", "preprocessed"]

OUR_KEY = "nightbench"
_SCRATCH_PREFIX = ".scratch-"
_MAPPINGS = ("obsm", "varm", "uns")
_OUR_NAMES = {"X", "obs", "var", "raw", *_MAPPINGS, ".zattrs", ".zgroup", ".DS_Store"}

_KIND: Kind = "preprocessed"


class Draft:
    """A store that is being written, which no reader opens until it is finished."""

    def __init__(self, folder: StoragePath, kind: Kind) -> None:
        self.scratch = folder / f"{_SCRATCH_PREFIX}{secrets.token_hex(4)}"
        """A folder for files that executors hand each other. It is deleted at the end."""
        self._folder = folder
        self._kind = kind
        self._begun = False

    def begin(self) -> StoragePath:
        """Return the empty folder to write into. In Cloud Storage, this deletes the old store."""
        self._begun = True
        (self._folder / ".zgroup").remove()
        self._write_label(writer=self.scratch.url)
        self._clear(keep={".zattrs", self.scratch.path.name})
        return self._folder

    def finish(self) -> None:
        if read_label(self._folder).get("writer") != self.scratch.url:
            raise NightbenchError(
                "another run wrote here at the same time",
                path=self._folder.url,
                remedy="Give each run an output of its own.",
            )
        self.scratch.remove()
        self._write_label(entries=_entries(self._folder))
        # Without this file the folder is no Zarr group, and no reader opens it.
        write_json(self._folder / ".zgroup", {"zarr_format": 2})

    def abandon(self) -> None:
        with suppress(NightbenchError, OSError):
            self.scratch.remove()
            if self._begun:
                # Clear it even if another run began since: we may have replaced its chunks.
                self._write_label()
                (self._folder / ".zgroup").remove()
                self._clear(keep={".zattrs"})
                (self._folder / ".zattrs").remove()

    def _write_label(self, **more: object) -> None:
        label = {"kind": self._kind, "format_version": FORMAT_VERSION, **more}
        write_json(self._folder / ".zattrs", {**encoding("anndata", "0.1.0"), OUR_KEY: label})

    def _clear(self, keep: set[str]) -> None:
        for name in set(self._folder.names()) - keep:
            (self._folder / name).remove()


@contextmanager
def new_store(
    output: StoragePath, kind: Kind, source: StoragePath | None = None
) -> Iterator[Draft]:
    """Yield a draft that becomes ``output`` if the block succeeds."""
    if source is not None:
        check_apart(source, output)
    check_replaceable(output, kind)
    with ExitStack() as stack:
        folder = stage(stack, output) if output.is_local else output
        draft = Draft(folder, kind)
        try:
            draft.scratch.make_folder()
            yield draft
            draft.finish()
        except BaseException:
            draft.abandon()
            raise
        if output.is_local:
            check_replaceable(output, kind)
            replace_directory(folder.path, output.path)


def read_label(store: StoragePath) -> dict[str, Any]:
    """Return the attributes that Nightbench wrote to a store, or {} for another tool's store."""
    try:
        label = dict(json.loads((store / ".zattrs").read_bytes())[OUR_KEY])
        version = int(label["format_version"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return {}
    refuse_newer(version, FORMAT_VERSION, store.url)
    return label


def check_apart(source: StoragePath, output: StoragePath) -> None:
    is_store = {".zgroup", "zarr.json"}.intersection
    if output.contains(source) or (source.contains(output) and is_store(source.names())):
        raise InputError(
            f"the output would overwrite its input, {source.url}",
            path=output.url,
            remedy="Choose another output.",
        )


def check_replaceable(output: StoragePath, kind: Kind) -> None:
    names = {name for name in output.names() if not name.startswith(_SCRATCH_PREFIX)}
    if names:
        label = read_label(output)
        # A user may have added an embedding to a finished store.
        has_additions = ".zgroup" in names and set(_entries(output)) - set(label.get("entries", []))
        is_free = label.get("kind") == kind and names <= _OUR_NAMES and not has_additions
    else:
        is_free = not output.exists() or output.is_folder()
    if not is_free:
        raise not_an_output_error(output)


def _entries(store: StoragePath) -> list[str]:
    """Return the paths of the entries of ``obsm``, ``varm`` and ``uns``."""
    paths = (f"{group}/{name}" for group in _MAPPINGS for name in (store / group).names())
    return [path for path in paths if "/." not in path]


def not_an_output_error(output: StoragePath) -> InputError:
    return InputError(
        "this exists, and holds something other than an earlier output",
        path=output.url,
        remedy="Choose another output, or delete it yourself.",
    )


def stage(stack: ExitStack, output: StoragePath) -> StoragePath:
    try:
        return StoragePath(
            str(stack.enter_context(staged_folder(output.path.parent, output.path.name)))
        )
    except OSError as error:
        raise InputError(
            f"cannot write here ({error.strerror})",
            path=output.url,
            remedy="Choose another output.",
        ) from None


def is_h5ad_name(output: StoragePath) -> bool:
    return output.url.lower().endswith(".h5ad")


@contextmanager
def new_h5ad(output: StoragePath, source: StoragePath) -> Iterator[Draft]:
    """Yield a draft that becomes the file ``output`` if the block succeeds.

    Workers cannot share one HDF5 file, so they write a Zarr store, which is then converted.
    """
    check_apart(source, output)
    _check_replaceable(output)
    with ExitStack() as stack:
        if output.is_local:
            store = stage(stack, output) / "store"
        else:
            store = StoragePath(f"{output.url}.{secrets.token_hex(4)}.partial", output.options)
            stack.callback(_remove_if_possible, store)
        with new_store(store, _KIND) as draft:
            yield draft
        folder = store.path.parent if output.is_local else stack.enter_context(TemporaryDirectory())
        with atomic_path(finished := Path(folder, "finished")) as path:
            _convert(zarr.open_group(store.zarr_store(), mode="r", use_consolidated=False), path)
        _check_replaceable(output)
        if output.is_folder():
            output.remove()
        output.replace_with(finished)


def _remove_if_possible(store: StoragePath) -> None:
    with suppress(NightbenchError):
        store.remove()


def _check_replaceable(output: StoragePath) -> None:
    if not output.is_file():
        check_replaceable(output, _KIND)
        return
    try:
        with output.local_file() as path, open_for_reading(path) as file:
            label = json.loads(file.attrs[OUR_KEY])
    except (OSError, KeyError, TypeError, ValueError):
        raise not_an_output_error(output) from None
    refuse_newer(label.get("format_version"), FORMAT_VERSION, output.url)


def _convert(store: Any, path: Path) -> None:
    with h5py.File(path, "w", locking=False) as file:
        label = json.dumps(store.attrs[OUR_KEY])
        file.attrs.update({**encoding("anndata", "0.1.0"), OUR_KEY: label})
        _copy(store, file)


def _copy(group: Any, target: Any) -> None:
    """Copy a Zarr group into an HDF5 group, with matrices going a chunk at a time."""
    for name, member in group.members():
        is_array = isinstance(member, zarr.Array)
        if is_array:
            is_streamed = member.ndim > 0 and member.dtype.kind in "biuf"
        else:
            is_streamed = member.attrs["encoding-type"] in ("dict", "raw", "csr_matrix")
        if not is_streamed:
            with anndata.settings.override(allow_write_nullable_strings=True):
                anndata.io.write_elem(target, name, read_element(member))
            continue
        if not is_array:
            _copy(member, target.create_group(name))
        else:
            dataset = target.create_dataset(name, member.shape, member.dtype)
            for start in range(0, member.shape[0], member.chunks[0]):
                rows = slice(start, start + member.chunks[0])
                dataset[rows] = member[rows]
        target[name].attrs.update(member.attrs)


def open_for_reading(path: Path, **options: Any) -> Any:
    """Open an HDF5 file without a lock, which a read-only network folder may not allow.

    HDF5 insists on one where this process has the file open already, as a backed AnnData does.
    """
    try:
        return h5py.File(path, "r", locking=False, **options)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r", **options)
