"""Makes a store appear whole or not at all, and never in the place of something else."""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

from nightbench.cells.stores.locations import Place
from nightbench.cells.stores.writing import encoding, write_json
from nightbench.errors import InputError, NightbenchError
from nightbench.formats.atomic import replace_directory
from nightbench.formats.json_files import refuse_newer
from nightbench.runtime.staging import staged_folder

FORMAT_VERSION = 1
Kind = Literal["counts", "preprocessed"]

OUR_KEY = "nightbench"
_SCRATCH_PREFIX = ".scratch-"
_OUR_NAMES = {"X", "obs", "var", "raw", ".zattrs", ".zgroup", ".DS_Store"}


class Draft:
    """A store in the making."""

    def __init__(self, folder: Place, kind: Kind) -> None:
        self.scratch = folder / f"{_SCRATCH_PREFIX}{secrets.token_hex(4)}"
        """For files that executors hand each other. It is deleted at the end."""
        self._folder = folder
        self._kind = kind
        self._begun = False

    def begin(self) -> Place:
        """The empty folder to write into. In Cloud Storage, this deletes the earlier store."""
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
        self._write_label()
        # Without this file the folder is no Zarr group, and no reader opens it.
        write_json(self._folder / ".zgroup", {"zarr_format": 2})

    def abandon(self) -> None:
        with suppress(NightbenchError, OSError):
            self.scratch.remove()
            if self._begun:
                # Even if another run has begun here since, whose chunks ours may have replaced.
                self._write_label()
                (self._folder / ".zgroup").remove()
                self._clear(keep={".zattrs"})
                (self._folder / ".zattrs").remove()

    def _write_label(self, **more: str) -> None:
        label = {"kind": self._kind, "format_version": FORMAT_VERSION, **more}
        write_json(self._folder / ".zattrs", {**encoding("anndata", "0.1.0"), OUR_KEY: label})

    def _clear(self, keep: set[str]) -> None:
        for name in set(self._folder.names()) - keep:
            (self._folder / name).remove()


@contextmanager
def new_store(output: Place, kind: Kind, source: Place | None = None) -> Iterator[Draft]:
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


def read_label(store: Place) -> dict[str, Any]:
    """What Nightbench noted in a store that it wrote. It is empty for any other."""
    try:
        label = dict(json.loads((store / ".zattrs").read_bytes())[OUR_KEY])
        version = int(label["format_version"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return {}
    refuse_newer(version, FORMAT_VERSION, store.url)
    return label


def check_apart(source: Place, output: Place) -> None:
    is_store = {".zgroup", "zarr.json"}.intersection
    if output.holds(source) or (source.holds(output) and is_store(source.names())):
        raise InputError(
            f"the output would overwrite its input, {source.url}",
            path=output.url,
            remedy="Choose another output.",
        )


def check_replaceable(output: Place, kind: Kind) -> None:
    names = {name for name in output.names() if not name.startswith(_SCRATCH_PREFIX)}
    if names:
        is_free = read_label(output).get("kind") == kind and names <= _OUR_NAMES
    else:
        is_free = not output.exists() or output.is_folder()
    if not is_free:
        raise not_ours(output)


def not_ours(output: Place) -> InputError:
    return InputError(
        "this exists, and holds something other than an earlier output",
        path=output.url,
        remedy="Choose another output, or delete it yourself.",
    )


def stage(stack: ExitStack, output: Place) -> Place:
    try:
        return Place(str(stack.enter_context(staged_folder(output.path.parent, output.path.name))))
    except OSError as error:
        raise InputError(
            f"cannot write here ({error.strerror})",
            path=output.url,
            remedy="Choose another output.",
        ) from None
