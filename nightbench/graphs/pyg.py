"""Converts between PyG's graphs and the store's, and reads ``.pt`` files without running code."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.separate import separate
from torch_geometric.data.storage import GlobalStorage

from nightbench.errors import InputError
from nightbench.graphs.store.layout import (
    MAX_NESTING,
    PlainGraph,
    PlainTensor,
    SystemId,
    numpy_dtype,
)

_MAX_NODES = 2**31 - 1

_NUMPY_TYPES = [type(np.dtype(code)) for code in "?bhilBHILefdFDSU"]
_NUMPY_BUILDERS: list[Any] = [np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
_SAFE_GLOBALS: list[Any] = [
    *(Data, DataEdgeAttr, DataTensorAttr, GlobalStorage, np.ndarray, np.dtype),
    *_NUMPY_TYPES,
    *_NUMPY_BUILDERS,
    # Files saved with NumPy 1 have these names for them.
    *((builder, f"numpy.core.multiarray.{builder.__name__}") for builder in _NUMPY_BUILDERS),
]
_REMEDY = "Save a Data or a list of them, or load the file yourself and call write_dataset."


def to_tensor(plain: PlainTensor) -> torch.Tensor:
    tensor, dtype = torch.from_numpy(plain.values), getattr(torch, plain.dtype)
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


def to_data(fields: dict[str, Any]) -> Data:
    data = Data()
    for name, value in fields.items():
        data[name] = value
    return data


def to_plain_graph(data: object, source_index: int) -> PlainGraph:
    try:
        graph = _as_data(data)
        fields = {name: _plain(value, name, 0) for name, value in graph.to_dict().items()}
        return PlainGraph(fields, _num_nodes(graph), _system_id(graph), source_index)
    except InputError as error:
        raise InputError(f"graph {source_index}: {error}") from None


def _as_data(data: Any) -> Data:
    kind = type(data)
    if not isinstance(data, Data) or isinstance(data, Batch):
        raise InputError(f"it is a {kind.__name__}", remedy="Give one PyG Data for each graph.")
    if kind.__inc__ is not Data.__inc__ or kind.__cat_dim__ is not Data.__cat_dim__:
        raise InputError(
            f"{kind.__name__} has its own rules for batching, which a dataset cannot keep",
            remedy="Store Data(**graph.to_dict()), and restore the class with a transform.",
        )
    return data


def _num_nodes(data: Data) -> int | None:
    if not data.stores[0].can_infer_num_nodes:
        return None
    with warnings.catch_warnings():
        # PyG warns when it counts nodes from the edges, and will do so again when they are used.
        warnings.simplefilter("ignore", UserWarning)
        count = data.num_nodes
    if count is not None and not 0 <= count <= _MAX_NODES:
        raise InputError(f"num_nodes is {count}", remedy=f"Keep it from 0 to {_MAX_NODES:,}.")
    return None if count is None else int(count)


def _system_id(data: Data) -> SystemId:
    value = data.to_dict().get("system_id")
    if hasattr(value, "reshape") and len(flat := value.reshape(-1)) == 1:
        value = flat.item()
    if value is None or isinstance(value, str | int):
        return value
    raise InputError(f"system_id is {value!r}", remedy="Make it a string or an integer.")


def _plain(value: Any, name: str, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"{name} is nested more than {MAX_NESTING} deep", remedy="Flatten it.")
    if isinstance(value, torch.Tensor):
        return _plain_tensor(value, name)
    if isinstance(value, dict):
        return {key: _plain(item, name, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_plain(item, name, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _plain_tensor(tensor: torch.Tensor, name: str) -> PlainTensor:
    dtype = str(tensor.dtype).removeprefix("torch.")
    try:
        if hasattr(tensor, "as_tensor"):  # PyG's Index and EdgeIndex.
            tensor = tensor.as_tensor()
        held_as = getattr(torch, numpy_dtype(dtype).name)
        if held_as != tensor.dtype:
            tensor = tensor.detach().view(held_as)
        return PlainTensor(tensor.numpy(force=True), dtype)
    except (TypeError, RuntimeError):
        raise InputError(
            f"{name} is not a dense tensor of numbers", remedy="Convert it to one, or delete it."
        ) from None


def read_pt_graphs(path: Path) -> Iterator[PlainGraph]:
    """Yield the graphs of a ``Data``, a dictionary, a list of either or an ``InMemoryDataset``."""
    content = _load(path)
    try:
        for index, graph in enumerate(_graphs(content)):
            yield to_plain_graph(graph, index)
    except InputError as error:
        raise InputError(str(error), path=path) from None
    except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"cannot read its graphs ({error})", path=path, remedy=_REMEDY) from None


def _load(path: Path) -> Any:
    try:
        is_archive = zipfile.is_zipfile(path)
        if is_archive:
            _check_archive(path)
        with torch.serialization.safe_globals(_SAFE_GLOBALS), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A damaged pickle warns, and then raises.
            return torch.load(path, map_location="cpu", weights_only=True, mmap=is_archive)
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        refused = re.search(r"GLOBAL (\S+)", str(error))
        problem = f"loading it would run {refused[1]}" if refused else "torch cannot read it"
        raise InputError(problem, path=path, remedy=_REMEDY) from None


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        # Mapping the file would read compressed bytes as numbers.
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            problem = "the archive was compressed after torch wrote it"
        # Torch ignores the checksums, and can be told to leave them 0.
        elif any(member.CRC for member in members) and archive.testzip():
            problem = "the archive does not match its checksums"
        else:
            return
    raise InputError(problem, path=path, remedy="Copy or save it again.")


def _graphs(content: Any) -> Iterator[Any]:
    match content:
        case (Data() | dict() as joined, dict() | None as slices, *rest) if _is_joined(
            joined, slices, rest
        ):
            yield from _separated(joined, slices)
        case list() | tuple():
            yield from map(_graph, content)
        case _:
            yield _graph(content)


def _is_joined(joined: Any, slices: Any, rest: list[Any]) -> bool:
    """Return True for what ``InMemoryDataset`` saves, and False for a list of two graphs."""
    if rest:
        return len(rest) == 1 and isinstance(rest[0], type)
    return slices is None or isinstance(joined, Data) or all(map(_is_slicing, slices.values()))


def _is_slicing(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() == 1 and value[:1].tolist() == [0]


def _graph(content: Any) -> Any:
    if not isinstance(content, dict):
        return content
    if not {"x", "pos", "edge_index", "num_nodes"} & content.keys():
        raise InputError("it holds a dictionary that is not a graph", remedy=_REMEDY)
    return to_data(content)


def _separated(joined: Any, slices: dict[str, Any] | None) -> Iterator[Data]:
    data = Data.from_dict(joined) if isinstance(joined, dict) else joined
    if slices is None:
        yield data
        return
    bounds: Any = slices
    while not isinstance(bounds, torch.Tensor):
        bounds = next(iter(bounds.values() if isinstance(bounds, dict) else bounds))
    for index in range(len(bounds) - 1):
        yield separate(Data, data, index, slices, decrement=False)
