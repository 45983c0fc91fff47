"""A compact dataset as a PyG ``Dataset``, and ``write_dataset``."""

import logging
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch_geometric.data import Data, Dataset

from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.graphs import splits
from nightbench.graphs.labels import MISSING_SUFFIX
from nightbench.graphs.pyg import to_data, to_plain_graph, to_tensor
from nightbench.graphs.settings import DEFAULT_METHOD, GRAPHS_PER_SHARD, MAX_CACHED_SHARDS
from nightbench.graphs.store.encoding import Encoder
from nightbench.graphs.store.layout import PlainGraph, SystemId
from nightbench.graphs.store.manifest import NODE_FIELDS, check_pose_nodes
from nightbench.graphs.store.reader import Reader
from nightbench.graphs.store.writer import staged_dataset, write_shards
from nightbench.graphs.transforms import apply_transform

Groups = Mapping[Any, Hashable] | str | None

_log = logging.getLogger(__name__)


class CompactGraphDataset(Dataset):  # type: ignore[misc]
    """The graphs in a folder that ``nightbench graphs build`` or ``write_dataset`` made.

    Every read is checked against its checksum. ``strict`` also checks the graph's invariants.
    Labels follow a ``transform`` that moves the graph, and one that falsifies them is refused.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        max_cached_shards: int = MAX_CACHED_SHARDS,
        strict: bool = True,
        transform: Callable[[Data], Any] | None = None,
    ) -> None:
        self._reader = Reader(Path(path).expanduser(), max_cached_shards, strict)
        super().__init__(transform=transform)

    def __getitem__(self, index: Any) -> Any:
        is_one = isinstance(index, int | np.integer) or getattr(index, "ndim", None) == 0
        if not is_one or self.transform is None:
            return super().__getitem__(index)
        return apply_transform(self.transform, self.get(self.indices()[index]))

    @property
    def manifest(self) -> Mapping[str, Any]:
        return self._reader.manifest.model_dump()

    @property
    def score_names(self) -> list[str]:
        """The columns of each graph's ``scores``."""
        return list(self._reader.manifest.score_names)

    @property
    def shards(self) -> list[Path]:
        return [self._reader.shard_path(number) for number in range(len(self.shard_counts))]

    @property
    def shard_counts(self) -> list[int]:
        return [shard.count for shard in self._reader.manifest.shards]

    def len(self) -> int:
        return self._reader.manifest.n_graphs

    def get(self, idx: int) -> Data:
        reader, index = self._reader, int(idx)
        (graph,) = reader.graphs([index])
        with reader.locating_errors(index):
            fields = graph.fields(to_tensor, strict=reader.strict)
            if reader.strict and reader.manifest.docking:
                check_pose_nodes(
                    {name: fields[name].numpy() for name in fields.keys() & NODE_FIELDS}
                )
        return to_data(fields)

    def metadata(self, index: int) -> dict[str, Any]:
        """Return the shard of ``self[index]``, its system and its position in its source."""
        shard, number = self._reader.locate(int(self.indices()[index]))
        system_id, source_index = self._reader.shard(shard).origin(number)
        return {"shard_index": shard, "source_graph_index": source_index, "system_id": system_id}

    def system_ids(self) -> list[SystemId]:
        """Return the system of each graph. Only the shards' indexes are read."""
        every: list[SystemId] = []
        for number in range(len(self.shard_counts)):
            shard = self._reader.shard(number)
            every += [shard.system_ids[system] for system in shard.system_numbers().tolist()]
            del shard  # Otherwise it would stay mapped while the next shard is.
        return [every[index] for index in self.indices()]

    def split_by_system(
        self, fractions: Sequence[float] = (0.8, 0.1, 0.1), seed: int = 0
    ) -> list[Self]:
        """Return subsets that share no system, each with its fraction of the systems."""
        return list(map(self.index_select, splits.by_groups(self._groups(None), fractions, seed)))

    def split(
        self, fractions: Sequence[float] = (0.8, 0.1, 0.1), seed: int = 0, *, groups: Groups = None
    ) -> list[Self]:
        """Return subsets that share no system or group, each with about its fraction of graphs.

        ``groups`` maps each system to its group, or names a field that holds it.
        """
        return list(map(self.index_select, splits.by_graphs(self._groups(groups), fractions, seed)))

    def k_fold(
        self, k: int = 5, seed: int = 0, *, groups: Groups = None
    ) -> list[tuple[Self, Self]]:
        """Return a training set and a test set for each of ``k`` folds of about equal size."""
        if k < 2:
            raise InputError(f"k is {k}", remedy="Ask for at least 2 folds.")
        every = np.arange(len(self))
        return [
            (self.index_select(np.delete(every, fold).tolist()), self.index_select(fold))
            for fold in splits.by_graphs(self._groups(groups), [1 / k] * k, seed)
        ]

    def _groups(self, groups: Groups) -> list[Hashable]:
        system_ids = self.system_ids()
        if groups is None:
            if None in system_ids:
                _log.warning("Graphs without a system_id are split one by one.")
            return [
                (index,) if system_id is None else system_id
                for index, system_id in enumerate(system_ids)
            ]
        if isinstance(groups, str):
            keys = [self._label(groups, index) for index in self.indices()]
        else:
            keys = [groups.get(system_id) for system_id in system_ids]
        found: dict[SystemId, Hashable] = {}
        for system_id, key in zip(system_ids, keys, strict=True):
            if key is None or key == "" or key != key:  # NaN differs from itself.
                raise InputError(f"the system {system_id} has no group", remedy="Give it one.")
            if system_id is not None and found.setdefault(system_id, key) != key:
                raise InputError(
                    f"the poses of {system_id} are in several groups", remedy="Give them one."
                )
        return keys

    def _label(self, name: str, index: int) -> Hashable:
        if name not in (known := self._reader.manifest.fields):
            raise InputError(f"the graphs have no field {name}", remedy=suggest(name, known))
        (graph,) = self._reader.graphs([index])
        names = [field.name for field in graph.layout.fields]
        mask = name + MISSING_SUFFIX
        if name not in names or (mask in names and self._label(mask, index) is True):
            return None
        value = np.asarray(
            graph.field(names.index(name), lambda tensor: tensor.values, strict=False)
        )
        if value.size != 1:
            raise InputError(f"{name} is no single value", remedy="Group by a label of the graph.")
        label: Hashable = value.item()
        return label


def write_dataset(
    graphs: Iterable[Data],
    path: str | os.PathLike[str],
    *,
    method: str = DEFAULT_METHOD,
    graphs_per_shard: int = GRAPHS_PER_SHARD,
) -> CompactGraphDataset:
    """Store graphs bit for bit and in order, replacing any dataset at ``path``, and open them.

    What the graphs of one ``system_id`` have in common is stored once. Attributes may be dense
    tensors, arrays, numbers, strings, bytes, and lists, tuples and dictionaries of these. A
    subclass of ``Data`` comes back as ``Data``, and an ``EdgeIndex`` as a tensor.
    """
    encoded = map(Encoder().encode, _plain_graphs(graphs))
    with staged_dataset(Path(path).expanduser()) as staging:
        write_shards(staging.dataset, encoded, method=method, graphs_per_shard=graphs_per_shard)
    return CompactGraphDataset(path)


def _plain_graphs(graphs: Iterable[Data]) -> Iterator[PlainGraph]:
    for index, data in enumerate(graphs):
        graph = to_plain_graph(data, index)
        if graph.system_id is None and isinstance(graphs, CompactGraphDataset):
            graph = replace(graph, system_id=graphs.metadata(index)["system_id"])
        yield graph
