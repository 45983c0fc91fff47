"""A data loader that builds each PyG ``Batch`` from the shards, with no ``Data`` per graph."""

import copy
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset, get_worker_info
from torch_geometric.data import Batch

from nightbench.errors import InputError, NightbenchError
from nightbench.graphs import kernels
from nightbench.graphs.dataset import CompactGraphDataset
from nightbench.graphs.kernels import PackedBatch, check_poses
from nightbench.graphs.pyg import to_data, to_tensor
from nightbench.graphs.store.layout import (
    Array,
    BrokenInvariantError,
    Field,
    PlainTensor,
    StoredGraph,
    unpack_value,
)
from nightbench.graphs.store.manifest import POSE_FIELDS

# Calling Batch() defines a class and inspects a signature, every time.
_EMPTY_BATCH = Batch()
_ALIGNMENT = 64
# Labels are often kept for a whole epoch, and must not keep a batch's shared buffer with them.
_COPIED_OUT_BYTES = 2**20
_SMALLEST_POOLED_BYTES = 2**19
_SPARES = 2
# The next batch is often a little larger.
_HEADROOM = 1.25


class CompactLoader(DataLoader[Any]):
    """A faster loader that yields the same batches as PyG's ``DataLoader``.

    ``dataset`` is a ``CompactGraphDataset``, a slice of one or a ``Subset``. Further options are
    those of torch's ``DataLoader``.
    """

    def __init__(
        self,
        dataset: CompactGraphDataset | Subset[Any],
        batch_size: int = 32,
        shuffle: bool = False,
        num_workers: int = 0,
        *,
        follow_batch: Sequence[str] | None = None,
        exclude_keys: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        if refused := options.keys() & {"collate_fn", "transform"}:
            raise InputError(
                f"CompactLoader takes no {min(refused)}",
                remedy="Give the dataset a transform instead.",
            )
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        if options.get("batch_sampler") is None:
            options |= {"batch_size": batch_size, "shuffle": shuffle}
        # Torch samples the positions only, so that no graph is expanded on its own.
        positions: Any = range(len(dataset))
        collate = _Collator(_unwrapped(dataset), list(follow_batch or ()), list(exclude_keys or ()))
        if num_workers and positions:
            collate.load_kernels()
        super().__init__(positions, num_workers=num_workers, collate_fn=collate, **options)


def _unwrapped(dataset: Any) -> CompactGraphDataset:
    if isinstance(dataset, Subset):
        dataset = _unwrapped(dataset.dataset).index_select(list(map(int, dataset.indices)))
    if not isinstance(dataset, CompactGraphDataset):
        raise InputError(
            f"CompactLoader cannot read a {type(dataset).__name__}",
            remedy="Give it a CompactGraphDataset, or use PyG's DataLoader.",
        )
    return dataset


@dataclass(frozen=True)
class BatchPlan:
    """Everything about a batch except the content of its tensors."""

    names: list[str]
    fields: dict[int, Field]
    """The tensor fields, keyed by their position in the layout."""
    bounds: Array
    """For each field, the first row of each graph, and then the number of rows."""
    nodes: Array
    values: dict[str, list[bytes]]
    shapes: dict[int, tuple[int, ...]]

    def size(self, position: int) -> int:
        return math.prod(self.shapes[position]) * self.fields[position].numpy_dtype.itemsize


@dataclass(frozen=True)
class SharedBatch:
    """A worker's batch in one shared buffer. It is unpickled as a ``Batch``."""

    plan: BatchPlan
    buffer: torch.Tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self.plan, self.buffer)


class _Collator:
    def __init__(
        self, dataset: CompactGraphDataset, follow_batch: list[str], exclude_keys: list[str]
    ) -> None:
        self._dataset = dataset
        self._follow_batch = follow_batch
        self._exclude_keys = exclude_keys
        self._pool = BufferPool()

    def __call__(self, positions: list[int]) -> Batch | SharedBatch:
        try:
            batch = None if self._needs_each_graph() else self._expand(positions)
        except BrokenInvariantError:
            batch = None  # Reading one graph at a time finds the culprit, and names its file.
        if batch is not None:
            return batch
        graphs = [self._dataset[position] for position in positions]
        return Batch.from_data_list(graphs, self._follow_batch, self._exclude_keys)

    def load_kernels(self) -> None:
        """Load the compiled kernels before the workers fork, so that no epoch loads them again."""
        with suppress(NightbenchError):  # The batch that holds the graph will report it.
            self._expand([0])

    def _needs_each_graph(self) -> bool:
        kind, base = type(self._dataset), CompactGraphDataset
        changes_graphs = kind.get is not base.get or kind.__getitem__ is not base.__getitem__
        return changes_graphs or self._dataset.transform is not None or bool(self._follow_batch)

    def _expand(self, positions: list[int]) -> Batch | SharedBatch | None:
        reader, indices = self._dataset._reader, self._dataset.indices()
        graphs = reader.graphs([int(indices[position]) for position in positions])
        if not kernels_can_join(graphs, self._exclude_keys):
            return None
        packed = PackedBatch(graphs)
        plan = plan_batch(graphs, packed, self._exclude_keys)
        if get_worker_info() is None:
            shared, arrays = None, private_arrays(plan, self._pool)
        else:
            shared, arrays = shared_arrays(plan)
        # The largest fields come last, since writing them empties the processor's caches.
        batch = shared or assemble(plan, arrays)
        for position in sorted(plan.fields, key=plan.size):
            packed.expand(position, arrays[plan.fields[position].name], strict=reader.strict)
        if reader.strict and reader.manifest.docking and arrays.keys() >= set(POSE_FIELDS):
            check_poses(arrays)
        return batch


class BufferPool:
    """Reuses the memory of batches that were freed, since fresh pages are slow to fault in."""

    def __init__(self) -> None:
        self._spares: defaultdict[str, deque[Array]] = defaultdict(lambda: deque(maxlen=_SPARES))

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, ()

    def empty(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Return an uninitialized array whose memory returns to the pool when it is freed.

        A tensor made from it keeps it alive, and so do that tensor's views. NumPy's own views of it
        do not, so none of them may outlive it.
        """
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        spares = self._spares[name]
        try:
            buffer = spares.pop()
        except IndexError:
            buffer = None
        if buffer is None or len(buffer) < size:
            buffer = np.empty(int(size * _HEADROOM), np.uint8)
        array = np.ndarray(shape, dtype, buffer)
        weakref.finalize(array, spares.append, buffer)
        return array


def kernels_can_join(graphs: list[StoredGraph], exclude_keys: Collection[str]) -> bool:
    """Return whether the kernels can join these graphs. If not, PyG must collate them."""
    layout = graphs[0].layout
    if any(other.signature != layout.signature for other in {graph.layout for graph in graphs}):
        return False
    return not any(
        "batch" in field.name or field.name == "ptr" or field.dtype.startswith("complex")
        for field in layout.fields
        if field.name not in exclude_keys
    )


def plan_batch(
    graphs: list[StoredGraph], packed: PackedBatch, exclude_keys: Collection[str]
) -> BatchPlan:
    kept = {
        position: field
        for position, field in enumerate(graphs[0].layout.fields)
        if field.name not in exclude_keys
    }
    fields = {position: field for position, field in kept.items() if field.kind != "value"}
    rows = packed.bounds[:, -1].tolist()
    return BatchPlan(
        names=[field.name for field in kept.values()],
        fields=fields,
        shapes={position: field.full_shape(rows[position]) for position, field in fields.items()},
        bounds=packed.bounds,
        nodes=packed.nodes,
        values={
            field.name: [graph.packed_value(position) for graph in graphs]
            for position, field in kept.items()
            if field.kind == "value"
        },
    )


def private_arrays(plan: BatchPlan, pool: BufferPool) -> dict[str, Array]:
    return {
        field.name: pool.empty(field.name, plan.shapes[position], field.numpy_dtype)
        for position, field in plan.fields.items()
    }


def shared_arrays(plan: BatchPlan) -> tuple[SharedBatch, dict[str, Array]]:
    size = sum(_aligned(plan.size(position)) for position in plan.fields)
    # The public share_memory_() would copy; this is what torch's and PyG's collation call.
    storage = torch.UntypedStorage._new_shared(max(size, 1))  # type: ignore[no-untyped-call]
    buffer = torch.empty(0, dtype=torch.uint8).set_(storage)
    return SharedBatch(plan, buffer), _views(plan, buffer)


def assemble(plan: BatchPlan, arrays: dict[str, Array]) -> Batch:
    """Return what ``Batch.from_data_list`` would, including what it needs to be split again."""
    batch, values, slices, increments = _collate_values(plan)
    pointers, owners = kernels.number_nodes(plan.nodes)
    shifts = torch.from_numpy(pointers[:-1].copy())
    no_shifts = torch.from_numpy(np.zeros(len(plan.nodes), np.int64))
    for position, field in plan.fields.items():
        values[field.name] = to_tensor(PlainTensor(arrays[field.name], field.dtype))
        slices[field.name] = torch.from_numpy(plan.bounds[position])
        increments[field.name] = shifts if field.kind == "index" else no_shifts
    store = batch._store
    for name in plan.names:
        store[name] = values[name]
    store["batch"], store["ptr"] = torch.from_numpy(owners), torch.from_numpy(pointers)
    store._num_graphs = len(plan.nodes)
    store._slice_dict = {name: slices[name] for name in plan.names if name in slices}
    store._inc_dict = {name: increments[name] for name in plan.names if name in increments}
    return batch


def _collate_values(
    plan: BatchPlan,
) -> tuple[Batch, dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return an empty batch, and the values, slices and increments of the non-tensor fields."""
    batch = copy.copy(_EMPTY_BATCH)
    columns = {
        name: [unpack_value(value, to_tensor) for value in packed]
        for name, packed in plan.values.items()
    }
    if all(isinstance(column[0], str) for column in columns.values()):
        slices = {name: torch.arange(len(plan.nodes) + 1) for name in columns}
        return batch, columns, slices, dict.fromkeys(columns)
    stock = Batch.from_data_list(
        [
            to_data(
                {"num_nodes": nodes} | {name: column[number] for name, column in columns.items()}
            )
            for number, nodes in enumerate(plan.nodes.tolist())
        ]
    )
    if "num_nodes" in columns:
        batch._num_nodes = columns["num_nodes"]
    return batch, {name: stock[name] for name in columns}, stock._slice_dict, stock._inc_dict


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _views(plan: BatchPlan, buffer: torch.Tensor) -> dict[str, Array]:
    views, start, memory = {}, 0, buffer.numpy()
    for position, field in plan.fields.items():
        views[field.name] = np.ndarray(plan.shapes[position], field.numpy_dtype, memory, start)
        start += _aligned(plan.size(position))
    return views


def _receive(plan: BatchPlan, buffer: torch.Tensor) -> Batch:
    arrays = {
        name: view.copy() if view.nbytes < _COPIED_OUT_BYTES else view
        for name, view in _views(plan, buffer).items()
    }
    return assemble(plan, arrays)
