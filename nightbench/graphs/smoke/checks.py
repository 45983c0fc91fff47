"""Checks the tensors that training would get against the dataset's manifest."""

from typing import Any

import torch

from nightbench.formats.messages import count
from nightbench.graphs.store.invariants import check_pose_edges, check_pose_nodes, require
from nightbench.graphs.store.manifest import FieldRecord, Manifest


def check_graph(graph: Any, manifest: Manifest) -> None:
    """For one graph, or for a batch of them."""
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
