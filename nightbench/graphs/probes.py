"""The reads that the smoke test times, and its checks of what they return, which are not timed."""

import random
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from nightbench.errors import NightbenchError
from nightbench.formats.messages import count
from nightbench.graphs.counters import delta_since, latency, snapshot
from nightbench.graphs.dataset import CompactGraphDataset
from nightbench.graphs.loader import CompactLoader
from nightbench.graphs.settings import SmokeOptions
from nightbench.graphs.store.layout import BrokenInvariantError
from nightbench.graphs.store.manifest import (
    MANIFEST,
    FieldRecord,
    Manifest,
    check_pose_edges,
    check_pose_nodes,
    require,
)

Section = dict[str, Any]


def probe_dataset(compact: Path, options: SmokeOptions, report: Section) -> None:
    """Add each section to ``report`` as it ends, so that a failure keeps the earlier ones."""
    torch.set_num_threads(options.torch_threads)
    before = snapshot()
    dataset = CompactGraphDataset(compact, options.max_cached_shards, options.strict)
    manifest = dataset._reader.manifest
    report["dataset"] = {
        "num_graphs": len(dataset),
        "num_shards": len(manifest.shards),
        **manifest.model_dump(include={"n_systems", "method", "size"}),
        "initialization": delta_since(before),
    }
    _refuse_empty(dataset, compact)
    shards = _evenly_spaced(len(manifest.shards), options.max_shards)
    starts = dataset._reader.starts
    ends = [(starts[shard], starts[shard + 1] - 1) for shard in shards]
    boundaries = list(dict.fromkeys(index for pair in ends for index in pair))
    report["shard_probe"] = {
        "selected_shards": shards,
        "boundary_indices": boundaries,
        "all_shards_selected": len(shards) == len(manifest.shards),
    }
    count = min(options.num_random, len(dataset))
    chosen = random.Random(options.seed).sample(range(len(dataset)), count)
    report["direct_cross_shard"] = _read_directly(dataset, boundaries)
    report["direct_random"] = _read_directly(dataset, chosen)
    repeated = _read_directly(dataset, chosen[:1] * options.repeat_count)
    report["repeated_access"] = {
        "index": chosen[0],
        "latency": repeated["latency"],
        "resources": repeated["resources"],
    }
    firsts = [first for first, _ in ends]
    # The first batch of a process also loads the compiled kernels, so it is not timed.
    _read_batches(dataset, firsts[:1], 0, options)
    report["cross_shard_dataloader"] = _read_batches(dataset, firsts, 0, options)
    for_workers = list(dict.fromkeys(chosen + boundaries))
    report["multiworker_dataloader"] = _read_batches(
        CompactGraphDataset(compact, options.max_cached_shards, options.strict),
        for_workers[: options.batch_size * options.max_batches],
        options.num_workers,
        options,
    )


def _refuse_empty(dataset: CompactGraphDataset, compact: Path) -> None:
    if not len(dataset):
        raise NightbenchError("the dataset is empty", path=compact / MANIFEST)
    if 0 in dataset.shard_counts:
        path = dataset.shards[dataset.shard_counts.index(0)]
        raise NightbenchError("the shard is empty", path=path)


def _evenly_spaced(count: int, at_most: int) -> list[int]:
    return [round(place) for place in np.linspace(0, count - 1, min(at_most or count, count))]


def _read_directly(dataset: CompactGraphDataset, indices: list[int]) -> Section:
    before = snapshot()
    samples = []
    for index in indices:
        started = time.perf_counter()
        graph = dataset[index]
        elapsed_s = time.perf_counter() - started
        with dataset._reader.locating_errors(index):
            check_graph(graph, dataset._reader.manifest)
        samples.append(
            {
                "dataset_index": index,
                **_sizes(graph),
                **_labels(graph),
                **dataset.metadata(index),
                "latency_ms": 1000 * elapsed_s,
            }
        )
    return {
        "indices": indices,
        **_totals(samples, len(samples)),
        "resources": delta_since(before),
        "samples": samples,
    }


def _read_batches(
    dataset: CompactGraphDataset, indices: list[int], workers: int, options: SmokeOptions
) -> Section:
    before = snapshot()
    timeout_s = options.worker_timeout_s if workers else 0
    batches = []
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "This DataLoader will create"
        )  # The user chose the count.
        loader = CompactLoader(
            Subset(dataset, indices), options.batch_size, num_workers=workers, timeout=timeout_s
        )
        started = time.perf_counter()
        for number, batch in enumerate(loader):
            elapsed_s = time.perf_counter() - started
            members = indices[number * options.batch_size :][: options.batch_size]
            _check_batch(batch, members, dataset)
            batches.append(
                {
                    "batch_number": number,
                    "num_graphs": batch.num_graphs,
                    **_sizes(batch),
                    "latency_ms": 1000 * elapsed_s,
                }
            )
            started = time.perf_counter()
    graphs = sum(batch["num_graphs"] for batch in batches)
    return {
        "num_workers": workers,
        "worker_timeout_s": timeout_s,
        "batch_size": options.batch_size,
        "input_indices": indices,
        "batches_tested": len(batches),
        "graphs_tested": graphs,
        **_totals(batches, graphs),
        "resources": delta_since(before),
        "batches": batches,
    }


def _check_batch(batch: Any, members: list[int], dataset: CompactGraphDataset) -> None:
    reader = dataset._reader
    try:
        check_batch(batch, len(members), reader.manifest)
    except BrokenInvariantError as error:
        raise NightbenchError(
            str(error), path=reader.folder, place=f"the batch of the graphs {members}"
        ) from None


def _sizes(graph: Any) -> Section:
    return {"num_nodes": int(graph.num_nodes or 0), "num_edges": int(graph.num_edges)}


def _labels(graph: Any) -> Section:
    """Return the protein atoms and largest error of a graph, with None for a missing field."""
    is_protein, y_true = (getattr(graph, name, None) for name in ("is_protein", "y_true"))
    labels: Section = {"num_protein_nodes": None, "max_y_true": None}
    if isinstance(is_protein, torch.Tensor):
        labels["num_protein_nodes"] = int(is_protein.count_nonzero())
    if isinstance(y_true, torch.Tensor) and y_true.numel() and y_true.isfinite().all():
        labels["max_y_true"] = float(y_true.max())
    return labels


def _totals(reads: list[Section], graphs: int) -> Section:
    summary = latency([read["latency_ms"] / 1000 for read in reads])
    nodes = sum(read["num_nodes"] for read in reads)
    return {
        "latency": summary,
        "total_nodes": nodes,
        "total_edges": sum(read["num_edges"] for read in reads),
        "graphs_per_s": graphs / summary["total_s"],
        "nodes_per_s": nodes / summary["total_s"],
    }


def check_graph(graph: Any, manifest: Manifest) -> None:
    """Check a graph, or a batch of graphs, against the manifest."""
    fields = graph.to_dict()
    for name, record in manifest.fields.items():
        require(record.optional or name in fields, f"the field {name} is missing")
        if name in fields and [] not in record.shapes:
            _check_tensor(name, fields[name], record)
    edges = fields.get("edge_index")
    if isinstance(edges, torch.Tensor) and edges.numel():
        require(
            edges.min() >= 0 and edges.max() < graph.num_nodes,
            "edge_index names a node that the graph does not have",
        )
    if manifest.docking:
        arrays = {
            name: fields[name].numpy()
            for name, record in manifest.fields.items()
            if [] not in record.shapes
        }
        check_pose_nodes(arrays)
        check_pose_edges(arrays, manifest.docking)


def check_batch(batch: Any, size: int, manifest: Manifest) -> None:
    require(
        batch.num_graphs == size, f"the batch has {count(batch.num_graphs, 'graph')}, not {size}"
    )
    check_graph(batch, manifest)
    if "ptr" in batch:
        require(batch.ptr[-1] == len(batch.batch) == batch.num_nodes, "ptr miscounts the nodes")
    if "ptr" in batch and isinstance(batch.edge_index, torch.Tensor):
        owners = batch.batch[batch.edge_index.long()]
        require((owners == owners[:1]).all(), "an edge joins two graphs")


def _check_tensor(name: str, tensor: torch.Tensor, record: FieldRecord) -> None:
    dtype = str(tensor.dtype).removeprefix("torch.")
    require(dtype in record.dtypes, f"{name} is {dtype}, not {' or '.join(record.dtypes)}")
    fits = any(
        len(shape) == tensor.dim()
        and all(size in (None, actual) for size, actual in zip(shape, tensor.shape, strict=True))
        for shape in record.shapes
    )
    require(fits, f"{name} has the shape {list(tensor.shape)}, not {record.shapes[0]}")
    if record.finite and dtype in ("float16", "float32", "float64"):
        require(tensor.isfinite().all(), f"{name} holds a value that is not finite")
