"""What a source and a dataset hold, for the assets' tables and charts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightbench.errors import InputError
from nightbench.figures import Cell, Chart, Trace
from nightbench.graphs.docking.molecules import count_molecules
from nightbench.graphs.parts import Unit
from nightbench.graphs.store.plain import Array
from nightbench.graphs.store.reader import Reader

_SAMPLED_GRAPHS = 1000
_LAST_RMSD_BIN = 10


@dataclass(frozen=True)
class Listing:
    """One system, or one ``.pt`` file, whose graphs are not counted before it is converted."""

    name: str
    poses: int | None = None
    size: int = 0
    problem: str | None = None


@dataclass(frozen=True)
class GraphSample:
    rows: list[dict[str, Cell]]
    expanded_bytes_per_graph: float
    rmsds: list[float]


def list_unit(unit: Unit) -> Listing:
    if not unit.pocket:
        return Listing(unit.name, size=unit.path.stat().st_size)
    try:
        files = unit.files()
        poses = sum(map(count_molecules, files.poses))
    except InputError as error:
        return Listing(unit.name, problem=str(error))
    return Listing(unit.name, poses, sum(path.stat().st_size for path in files.paths))


def sample_graphs(folder: Path) -> GraphSample:
    """Evenly spaced graphs, or all of a small dataset."""
    reader = Reader(folder, max_cached_shards=1, strict=False)
    count = reader.manifest.n_graphs
    rows, sizes, rmsds = [], [], []
    for index in map(round, np.linspace(0, count - 1, min(count, _SAMPLED_GRAPHS))):
        (graph,) = reader.graphs([index])
        fields = graph.fields(lambda tensor: tensor.values, strict=False)
        shard, number = reader.locate(index)
        row: dict[str, Cell] = {
            "graph": index,
            "system": reader.shard(shard).origin(number)[0],
            "shard": shard,
            "nodes": graph.num_nodes,
            "edges": np.size(fields.get("edge_index", ())) // 2,
        }
        if reader.manifest.docking and "y_true" in fields:
            rmsds.append(_rmsd(fields))
            row["rmsd"] = rmsds[-1]
        rows.append(row)
        sizes.append(sum(getattr(value, "nbytes", 0) for value in fields.values()))
    return GraphSample(rows, float(np.mean(sizes)), rmsds)


def rmsd_chart(rmsds: list[float]) -> Chart:
    counts = np.bincount(np.minimum(rmsds, _LAST_RMSD_BIN).astype(int))
    bins = [f"{low}-{low + 1}" for low in range(_LAST_RMSD_BIN)] + [f"{_LAST_RMSD_BIN}+"]
    trace = Trace(label="poses", x=bins[: len(counts)], y=counts.tolist(), style="bars")
    return Chart(
        title="How far the poses are from the crystal",
        x_label="RMSD (Å)",
        y_label="poses",
        traces=[trace],
    )


def _rmsd(fields: dict[str, Array]) -> float:
    return float(np.sqrt(np.mean(fields["y_true"][fields["is_protein"] == 0] ** 2)))
