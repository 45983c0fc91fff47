"""An output named ``.h5ad``. Workers cannot share one HDF5 file, so a Zarr store comes first."""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anndata
import h5py
import zarr

from nightbench.cells.stores import staging
from nightbench.cells.stores.annotations import read_annotations
from nightbench.cells.stores.hdf5_files import open_for_reading
from nightbench.cells.stores.locations import Place
from nightbench.cells.stores.writing import encoding
from nightbench.errors import NightbenchError
from nightbench.formats.atomic import atomic_path
from nightbench.formats.json_files import refuse_newer

_KIND: staging.Kind = "preprocessed"


def is_h5ad_name(output: Place) -> bool:
    return output.url.lower().endswith(".h5ad")


@contextmanager
def new_h5ad(output: Place, source: Place) -> Iterator[staging.Draft]:
    """Yield a draft that becomes the file ``output`` if the block succeeds."""
    staging.check_apart(source, output)
    _check_replaceable(output)
    with ExitStack() as stack:
        if output.is_local:
            store = staging.stage(stack, output) / "store"
        else:
            store = Place(f"{output.url}.{secrets.token_hex(4)}.partial", output.options)
            stack.callback(_remove_if_possible, store)
        with staging.new_store(store, _KIND) as draft:
            yield draft
        folder = store.path.parent if output.is_local else stack.enter_context(TemporaryDirectory())
        with atomic_path(finished := Path(folder, "finished")) as path:
            _convert(zarr.open_group(store.zarr_store(), mode="r", use_consolidated=False), path)
        _check_replaceable(output)
        if output.is_folder():
            output.remove()
        output.take(finished)


def _remove_if_possible(store: Place) -> None:
    with suppress(NightbenchError):
        store.remove()


def _check_replaceable(output: Place) -> None:
    if not output.is_file():
        staging.check_replaceable(output, _KIND)
        return
    try:
        with output.local_file() as path, open_for_reading(path) as file:
            label = json.loads(file.attrs[staging.OUR_KEY])
    except (OSError, KeyError, TypeError, ValueError):
        raise staging.not_ours(output) from None
    refuse_newer(label.get("format_version"), staging.FORMAT_VERSION, output.url)


def _convert(store: Any, path: Path) -> None:
    with h5py.File(path, "w", locking=False) as file:
        label = json.dumps(store.attrs[staging.OUR_KEY])
        file.attrs.update({**encoding("anndata", "0.1.0"), staging.OUR_KEY: label})
        _copy(store, file)


def _copy(group: Any, target: Any) -> None:
    """Matrices go a chunk at a time."""
    for name, member in group.members():
        if name in ("obs", "var"):
            with anndata.settings.override(allow_write_nullable_strings=True):
                anndata.io.write_elem(target, name, read_annotations(group, name, 0))
            continue
        if isinstance(member, zarr.Group):
            _copy(member, target.create_group(name))
        else:
            dataset = target.create_dataset(name, member.shape, member.dtype)
            for start in range(0, member.shape[0], member.chunks[0]):
                rows = slice(start, start + member.chunks[0])
                dataset[rows] = member[rows]
        target[name].attrs.update(member.attrs)
